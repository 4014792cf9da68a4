; Generated from csrc/src/native_call.c by csrc/emit_ir.sh. Do not edit.
; sha256 5bb883fb5f7cbd9f0bd6b21131a4c49a4a03298b2d71feae8e9c40c0bce90fa0

%struct.Method = type { ptr, ptr, i32, ptr }
%struct.Object = type { i64, ptr }
%union.Cell = type { i64 }
%struct.Arguments = type { [48 x %union.Cell], i64, i32 }
%struct.View = type { i64, i64, [2 x i64] }
%struct.Route = type { ptr, ptr, ptr, ptr, ptr, i64, i64, [16 x %struct.Parameter] }
%struct.Parameter = type { i64, i64, [2 x i64], i64, [2 x i64] }
%struct.Library = type { ptr, ptr, ptr, i64, i64, i64, i64, ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr }
%struct.Sequence = type { ptr, i64, i64, ptr, ptr }
%struct.Direct = type { ptr, i64, ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr, ptr }
%struct.Step = type { ptr, ptr, i64, [48 x i64] }
%struct.DLTensor = type { ptr, i32, i32, i32, i32, ptr, ptr, i64 }
%struct.NumPyArray = type { %struct.Object, ptr, i32, ptr, ptr, ptr, ptr, i32 }

@__tvm_ffi_call_functions.method = internal global %struct.Method { ptr @.str, ptr @run, i32 128, ptr null }, align 8
@.str = private unnamed_addr constant [4 x i8] c"run\00", align 1
@_Py_NoneStruct = external global %struct.Object, align 8

define i32 @__tvm_ffi_call_functions(ptr nocapture noundef readnone %self, ptr nocapture noundef readonly %argument, i32 noundef %count, ptr nocapture noundef readnone %result) local_unnamed_addr {
entry:
  %arrayidx = getelementptr inbounds ptr, ptr %argument, i64 1
  %0 = load ptr, ptr %arrayidx, align 8
  store ptr @__tvm_ffi_call_functions.method, ptr %0, align 8
  ret i32 0
}

define internal ptr @run(ptr noundef %routes, ptr nocapture noundef readonly %given, i64 noundef %count) {
entry:
  %cells.i.i.i.i.i.i = alloca [512 x %union.Cell], align 16
  %pointers.i.i.i.i.i.i = alloca [256 x ptr], align 16
  %context.i.i.i.i.i.i = alloca ptr, align 8
  %passed.i.i.i.i.i = alloca %struct.Arguments, align 8
  %kind.i.i.i.i = alloca ptr, align 8
  %error.i.i.i.i = alloca ptr, align 8
  %traceback.i.i.i.i = alloca ptr, align 8
  %status.i.i.i.i = alloca i32, align 4
  %arguments.i.i = alloca %struct.Arguments, align 8
  %views = alloca [16 x %struct.View], align 16
  call void @llvm.lifetime.start.p0(i64 512, ptr nonnull %views)
  %call106 = tail call i64 @PyList_Size(ptr noundef %routes)
  %cmp107 = icmp sgt i64 %call106, 0
  br i1 %cmp107, label %for.body.lr.ph, label %lor.lhs.false57

for.body.lr.ph:
  %cmp7101 = icmp sgt i64 %count, 0
  %conv42 = trunc i64 %count to i32
  %cmp19116.i = icmp sgt i32 %conv42, 0
  %0 = and i64 %count, 4294967295
  %reals.i.i = getelementptr inbounds %struct.Arguments, ptr %arguments.i.i, i64 0, i32 1
  %count37.i.i = getelementptr inbounds %struct.Arguments, ptr %arguments.i.i, i64 0, i32 2
  %reals.i.i.i.i.i = getelementptr inbounds %struct.Arguments, ptr %passed.i.i.i.i.i, i64 0, i32 1
  %count1.i.i.i.i.i = getelementptr inbounds %struct.Arguments, ptr %passed.i.i.i.i.i, i64 0, i32 2
  br label %for.body

for.body:
  %result.0110 = phi ptr [ null, %for.body.lr.ph ], [ %result.2.ph, %for.inc52 ]
  %has_views.0109 = phi i32 [ 0, %for.body.lr.ph ], [ %has_views.1.ph, %for.inc52 ]
  %next.0108 = phi i64 [ 0, %for.body.lr.ph ], [ %inc53, %for.inc52 ]
  %call1 = call ptr @PyList_GetItem(ptr noundef %routes, i64 noundef %next.0108)
  %call2 = call ptr @PyTuple_GetItem(ptr noundef %call1, i64 noundef 0)
  %call3 = call ptr @PyLong_AsVoidPtr(ptr noundef %call2)
  %1 = load ptr, ptr %given, align 8
  %type = getelementptr inbounds %struct.Object, ptr %1, i64 0, i32 1
  %2 = load ptr, ptr %type, align 8
  %3 = load ptr, ptr %call3, align 8
  %4 = load ptr, ptr %3, align 8
  %cmp5.not = icmp eq ptr %2, %4
  br i1 %cmp5.not, label %if.end, label %for.inc52

if.end:
  call void @Py_IncRef(ptr noundef %call1)
  br i1 %cmp7101, label %for.body10.lr.ph, label %if.then41

for.body10.lr.ph:
  %tobool23.not = icmp eq i32 %has_views.0109, 0
  %results = getelementptr inbounds %struct.Route, ptr %call3, i64 0, i32 1
  br label %for.body10

for.cond.cleanup9:
  %tobool40.not = icmp eq i32 %fits.1, 0
  br i1 %tobool40.not, label %if.end44, label %if.then41

for.body10:
  %indvars.iv = phi i64 [ 0, %for.body10.lr.ph ], [ %indvars.iv.next, %for.inc ]
  %fits.0102 = phi i32 [ 1, %for.body10.lr.ph ], [ %fits.1, %for.inc ]
  %arrayidx11 = getelementptr inbounds %struct.Route, ptr %call3, i64 0, i32 7, i64 %indvars.iv
  %5 = load i64, ptr %arrayidx11, align 8
  %6 = and i64 %5, -3
  %narrow.i.not = icmp eq i64 %6, 0
  br i1 %narrow.i.not, label %if.end15, label %for.inc

if.end15:
  br i1 %tobool23.not, label %lor.end, label %land.rhs31

lor.end:
  %cmp20 = icmp eq i64 %5, 0
  %cond.in = select i1 %cmp20, ptr %call3, ptr %results
  %cond = load ptr, ptr %cond.in, align 8
  %arrayidx25 = getelementptr inbounds ptr, ptr %given, i64 %indvars.iv
  %7 = load ptr, ptr %arrayidx25, align 8
  %arrayidx27 = getelementptr inbounds [16 x %struct.View], ptr %views, i64 0, i64 %indvars.iv
  %call28 = call fastcc i32 @look_at(ptr noundef %cond, ptr noundef %7, ptr noundef nonnull %arrayidx27)
  %tobool29.not = icmp eq i32 %call28, 0
  br i1 %tobool29.not, label %land.end39, label %land.rhs31

land.rhs31:
  %rank.i = getelementptr inbounds [16 x %struct.View], ptr %views, i64 0, i64 %indvars.iv, i32 1
  %8 = load i64, ptr %rank.i, align 8
  %rank1.i = getelementptr inbounds %struct.Route, ptr %call3, i64 0, i32 7, i64 %indvars.iv, i32 1
  %9 = load i64, ptr %rank1.i, align 8
  %cmp.i = icmp eq i64 %8, %9
  br i1 %cmp.i, label %land.lhs.true.i, label %land.end39

land.lhs.true.i:
  %shape.i = getelementptr inbounds [16 x %struct.View], ptr %views, i64 0, i64 %indvars.iv, i32 2
  %10 = load i64, ptr %shape.i, align 16
  %shape2.i = getelementptr inbounds %struct.Route, ptr %call3, i64 0, i32 7, i64 %indvars.iv, i32 2
  %11 = load i64, ptr %shape2.i, align 8
  %cmp4.i = icmp eq i64 %10, %11
  br i1 %cmp4.i, label %land.rhs.i, label %land.end39

land.rhs.i:
  %arrayidx6.i = getelementptr inbounds [16 x %struct.View], ptr %views, i64 0, i64 %indvars.iv, i32 2, i64 1
  %12 = load i64, ptr %arrayidx6.i, align 8
  %arrayidx8.i = getelementptr inbounds %struct.Route, ptr %call3, i64 0, i32 7, i64 %indvars.iv, i32 2, i64 1
  %13 = load i64, ptr %arrayidx8.i, align 8
  %cmp9.i = icmp eq i64 %12, %13
  br label %land.end39

land.end39:
  %lor.ext94 = phi i32 [ 0, %lor.end ], [ 1, %land.rhs31 ], [ 1, %land.lhs.true.i ], [ 1, %land.rhs.i ]
  %14 = phi i1 [ false, %lor.end ], [ false, %land.rhs31 ], [ false, %land.lhs.true.i ], [ %cmp9.i, %land.rhs.i ]
  %land.ext = zext i1 %14 to i32
  %and = and i32 %fits.0102, %land.ext
  br label %for.inc

for.inc:
  %is_usable.1 = phi i32 [ %lor.ext94, %land.end39 ], [ 1, %for.body10 ]
  %fits.1 = phi i32 [ %and, %land.end39 ], [ %fits.0102, %for.body10 ]
  %indvars.iv.next = add nuw nsw i64 %indvars.iv, 1
  %tobool = icmp ne i32 %is_usable.1, 0
  %cmp7 = icmp slt i64 %indvars.iv.next, %count
  %15 = select i1 %tobool, i1 %cmp7, i1 false
  br i1 %15, label %for.body10, label %for.cond.cleanup9

if.then41:
  %tobool.lcssa118 = phi i1 [ %tobool, %for.cond.cleanup9 ], [ true, %if.end ]
  %results.i = getelementptr inbounds %struct.Route, ptr %call3, i64 0, i32 1
  %16 = load ptr, ptr %results.i, align 8
  br label %while.cond.i

while.cond.i:
  %indvars.iv.i = phi i64 [ %indvars.iv.next.i, %while.cond.i ], [ 0, %if.then41 ]
  %arrayidx.i = getelementptr inbounds %struct.Route, ptr %call3, i64 0, i32 7, i64 %indvars.iv.i
  %17 = load i64, ptr %arrayidx.i, align 8
  %cmp.not.i = icmp eq i64 %17, 1
  %indvars.iv.next.i = add nuw i64 %indvars.iv.i, 1
  br i1 %cmp.not.i, label %while.end.i, label %while.cond.i

while.end.i:
  %idxprom.le.i = and i64 %indvars.iv.i, 4294967295
  %arrayidx5.i = getelementptr inbounds ptr, ptr %given, i64 %idxprom.le.i
  %18 = load ptr, ptr %arrayidx5.i, align 8
  %cmp6.i = icmp eq ptr %18, @_Py_NoneStruct
  br i1 %cmp6.i, label %if.then.i, label %if.else.i

if.then.i:
  %empty.i = getelementptr inbounds %struct.Library, ptr %16, i64 0, i32 10
  %19 = load ptr, ptr %empty.i, align 8
  %output_shape.i = getelementptr inbounds %struct.Route, ptr %call3, i64 0, i32 2
  %20 = load ptr, ptr %output_shape.i, align 8
  %21 = load ptr, ptr %given, align 8
  %call.i.i = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr noundef %19, ptr noundef %20, ptr noundef %21, ptr noundef null, ptr noundef null)
  br label %if.end.i

if.else.i:
  call void @Py_IncRef(ptr noundef %18)
  br label %if.end.i

if.end.i:
  %result.0.i = phi ptr [ %call.i.i, %if.then.i ], [ %18, %if.else.i ]
  %tobool8.not.i = icmp eq ptr %result.0.i, null
  br i1 %tobool8.not.i, label %if.end62.i, label %land.lhs.true.i91

land.lhs.true.i91:
  %arrayidx10.i = getelementptr inbounds %struct.View, ptr %views, i64 %idxprom.le.i
  %call11.i = call fastcc i32 @look_at(ptr noundef %16, ptr noundef nonnull %result.0.i, ptr noundef nonnull %arrayidx10.i)
  %tobool12.not.i = icmp eq i32 %call11.i, 0
  br i1 %tobool12.not.i, label %if.end62.i, label %land.rhs.i92

land.rhs.i92:
  %rank.i.i = getelementptr inbounds %struct.View, ptr %views, i64 %idxprom.le.i, i32 1
  %22 = load i64, ptr %rank.i.i, align 8
  %rank1.i.i = getelementptr inbounds %struct.Route, ptr %call3, i64 0, i32 7, i64 %idxprom.le.i, i32 1
  %23 = load i64, ptr %rank1.i.i, align 8
  %cmp.i.i = icmp eq i64 %22, %23
  br i1 %cmp.i.i, label %land.lhs.true.i.i, label %if.end62.i

land.lhs.true.i.i:
  %shape.i.i = getelementptr inbounds %struct.View, ptr %views, i64 %idxprom.le.i, i32 2
  %24 = load i64, ptr %shape.i.i, align 16
  %shape2.i.i = getelementptr inbounds %struct.Route, ptr %call3, i64 0, i32 7, i64 %idxprom.le.i, i32 2
  %25 = load i64, ptr %shape2.i.i, align 8
  %cmp4.i.i = icmp eq i64 %24, %25
  br i1 %cmp4.i.i, label %land.end.i, label %if.end62.i

land.end.i:
  %arrayidx6.i.i = getelementptr inbounds %struct.View, ptr %views, i64 %idxprom.le.i, i32 2, i64 1
  %26 = load i64, ptr %arrayidx6.i.i, align 8
  %arrayidx8.i.i = getelementptr inbounds %struct.Route, ptr %call3, i64 0, i32 7, i64 %idxprom.le.i, i32 2, i64 1
  %27 = load i64, ptr %arrayidx8.i.i, align 8
  %cmp9.i.i = icmp eq i64 %26, %27
  %28 = and i1 %cmp19116.i, %cmp9.i.i
  br i1 %28, label %for.body.lr.ph.i, label %for.cond.cleanup.i

for.body.lr.ph.i:
  %bytes38.i = getelementptr inbounds %struct.Route, ptr %call3, i64 0, i32 7, i64 %idxprom.le.i, i32 3
  br label %for.body.i

for.cond.cleanup.i:
  %tobool17.lcssa.i = phi i1 [ %cmp9.i.i, %land.end.i ], [ %35, %lor.end.i ]
  br i1 %tobool17.lcssa.i, label %land.lhs.true47.i, label %if.end62.i

for.body.i:
  %indvars.iv119.i = phi i64 [ 0, %for.body.lr.ph.i ], [ %indvars.iv.next120.i, %lor.end.i ]
  %arrayidx25.i = getelementptr inbounds %struct.Route, ptr %call3, i64 0, i32 7, i64 %indvars.iv119.i
  %29 = load i64, ptr %arrayidx25.i, align 8
  %30 = and i64 %29, -3
  %narrow.i.not.i = icmp eq i64 %30, 0
  br i1 %narrow.i.not.i, label %lor.lhs.false.i, label %lor.end.i

lor.lhs.false.i:
  %arrayidx29.i = getelementptr inbounds %struct.View, ptr %views, i64 %indvars.iv119.i
  %31 = load i64, ptr %arrayidx29.i, align 16
  %bytes.i = getelementptr inbounds %struct.Route, ptr %call3, i64 0, i32 7, i64 %indvars.iv119.i, i32 3
  %32 = load i64, ptr %bytes.i, align 8
  %add.i = add i64 %32, %31
  %33 = load i64, ptr %arrayidx10.i, align 16
  %cmp33.not.i = icmp ugt i64 %add.i, %33
  br i1 %cmp33.not.i, label %lor.rhs.i, label %lor.end.i

lor.rhs.i:
  %34 = load i64, ptr %bytes38.i, align 8
  %add39.i = add i64 %34, %33
  %cmp43.i = icmp ule i64 %add39.i, %31
  br label %lor.end.i

lor.end.i:
  %35 = phi i1 [ true, %lor.lhs.false.i ], [ true, %for.body.i ], [ %cmp43.i, %lor.rhs.i ]
  %indvars.iv.next120.i = add nuw nsw i64 %indvars.iv119.i, 1
  %cmp19.i = icmp ult i64 %indvars.iv.next120.i, %0
  %36 = select i1 %35, i1 %cmp19.i, i1 false
  br i1 %36, label %for.body.i, label %for.cond.cleanup.i

land.lhs.true47.i:
  call void @llvm.lifetime.start.p0(i64 400, ptr nonnull %arguments.i.i)
  store i64 0, ptr %reals.i.i, align 8
  br i1 %cmp19116.i, label %for.body.lr.ph.i.i, label %for.cond.cleanup.i.i

for.body.lr.ph.i.i:
  %aligned_places.i.i = getelementptr inbounds %struct.Route, ptr %call3, i64 0, i32 6
  br label %for.body.i.i

for.cond.cleanup.i.i:
  %used.0.lcssa.i.i = phi i32 [ 0, %land.lhs.true47.i ], [ %used.2.i.i, %cleanup.i.i ]
  %addresses.0.lcssa.i.i = phi i64 [ 0, %land.lhs.true47.i ], [ %addresses.2.i.i, %cleanup.i.i ]
  store i32 %used.0.lcssa.i.i, ptr %count37.i.i, align 8
  %37 = load ptr, ptr %call3, align 8
  %stream1.i.i.i = getelementptr inbounds %struct.Library, ptr %37, i64 0, i32 11
  %38 = load ptr, ptr %stream1.i.i.i, align 8
  %tobool.not.i.i.i = icmp eq ptr %38, null
  br i1 %tobool.not.i.i.i, label %cond.false.i.i.i, label %cond.true.i.i.i

cond.true.i.i.i:
  %call.i.i.i = call ptr @PyObject_CallObject(ptr noundef nonnull %38, ptr noundef null)
  br label %cond.end.i.i.i

cond.false.i.i.i:
  %call3.i.i.i = call ptr @PyLong_FromLongLong(i64 noundef 0)
  br label %cond.end.i.i.i

cond.end.i.i.i:
  %cond.i.i.i = phi ptr [ %call.i.i.i, %cond.true.i.i.i ], [ %call3.i.i.i, %cond.false.i.i.i ]
  %tobool4.not.i.i.i = icmp eq ptr %cond.i.i.i, null
  br i1 %tobool4.not.i.i.i, label %launch.exit.thread.i, label %lor.lhs.false.i.i.i

lor.lhs.false.i.i.i:
  %stream_handle.i.i.i = getelementptr inbounds %struct.Library, ptr %37, i64 0, i32 12
  %39 = load ptr, ptr %stream_handle.i.i.i, align 8
  %tobool5.not.i.i.i = icmp eq ptr %39, null
  br i1 %tobool5.not.i.i.i, label %land.rhs40.i.i, label %current_stream.exit.i.i

current_stream.exit.i.i:
  %call.i.i.i.i = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr noundef nonnull %39, ptr noundef nonnull %cond.i.i.i, ptr noundef null, ptr noundef null, ptr noundef null)
  call void @Py_DecRef(ptr noundef nonnull %cond.i.i.i)
  %tobool39.not.i.i = icmp eq ptr %call.i.i.i.i, null
  br i1 %tobool39.not.i.i, label %launch.exit.thread.i, label %land.rhs40.i.i

for.body.i.i:
  %indvars.iv106.i.i = phi i64 [ 0, %for.body.lr.ph.i.i ], [ %indvars.iv.next107.i.i, %cleanup.i.i ]
  %addresses.098.i.i = phi i64 [ 0, %for.body.lr.ph.i.i ], [ %addresses.2.i.i, %cleanup.i.i ]
  %used.097.i.i = phi i32 [ 0, %for.body.lr.ph.i.i ], [ %used.2.i.i, %cleanup.i.i ]
  %arrayidx.i.i = getelementptr inbounds %struct.Route, ptr %call3, i64 0, i32 7, i64 %indvars.iv106.i.i
  %40 = load i64, ptr %arrayidx.i.i, align 8
  %cmp1.i.i = icmp eq i64 %40, 3
  %idxprom5.i.i = sext i32 %used.097.i.i to i64
  %arrayidx6.i108.i = getelementptr inbounds [48 x %union.Cell], ptr %arguments.i.i, i64 0, i64 %idxprom5.i.i
  br i1 %cmp1.i.i, label %if.then.i.i, label %if.end.i.i

if.then.i.i:
  %sh_prom.i.i = zext i32 %used.097.i.i to i64
  %shl.i.i = shl nuw i64 1, %sh_prom.i.i
  %41 = load i64, ptr %reals.i.i, align 8
  %or.i.i = or i64 %41, %shl.i.i
  store i64 %or.i.i, ptr %reals.i.i, align 8
  %arrayidx4.i.i = getelementptr inbounds ptr, ptr %given, i64 %indvars.iv106.i.i
  %42 = load ptr, ptr %arrayidx4.i.i, align 8
  %call.i109.i = call double @PyFloat_AsDouble(ptr noundef %42)
  %inc.i.i = add nsw i32 %used.097.i.i, 1
  store double %call.i109.i, ptr %arrayidx6.i108.i, align 8
  br label %cleanup.i.i

if.end.i.i:
  %43 = load i64, ptr %aligned_places.i.i, align 8
  %sh_prom7.i.i = zext i32 %used.097.i.i to i64
  %44 = shl nuw i64 1, %sh_prom7.i.i
  %45 = and i64 %43, %44
  %tobool.not.i.i = icmp eq i64 %45, 0
  %arrayidx14.phi.trans.insert.i.i = getelementptr inbounds %struct.View, ptr %views, i64 %indvars.iv106.i.i
  %.pre.i.i = load i64, ptr %arrayidx14.phi.trans.insert.i.i, align 16
  %or11.i.i = select i1 %tobool.not.i.i, i64 0, i64 %.pre.i.i
  %addresses.1.i.i = or i64 %or11.i.i, %addresses.098.i.i
  store i64 %.pre.i.i, ptr %arrayidx6.i108.i, align 8
  %cmp23.i.i = icmp eq i64 %40, 2
  %used.191.i.i = add i32 %used.097.i.i, 1
  br i1 %cmp23.i.i, label %for.body25.preheader.i.i, label %cleanup.i.i

for.body25.preheader.i.i:
  %46 = sext i32 %used.191.i.i to i64
  br label %for.body25.i.i

for.body25.i.i:
  %cmp21.i.i = phi i1 [ true, %for.body25.preheader.i.i ], [ false, %for.body25.i.i ]
  %indvars.iv101.i.i = phi i64 [ 0, %for.body25.preheader.i.i ], [ 1, %for.body25.i.i ]
  %indvars.iv.i.i = phi i64 [ %46, %for.body25.preheader.i.i ], [ %indvars.iv.next.i.i, %for.body25.i.i ]
  %arrayidx27.i.i = getelementptr inbounds %struct.Route, ptr %call3, i64 0, i32 7, i64 %indvars.iv106.i.i, i32 4, i64 %indvars.iv101.i.i
  %47 = load i64, ptr %arrayidx27.i.i, align 8
  %arrayidx31.i.i = getelementptr inbounds [48 x %union.Cell], ptr %arguments.i.i, i64 0, i64 %indvars.iv.i.i
  store i64 %47, ptr %arrayidx31.i.i, align 8
  %indvars.iv.next.i.i = add nsw i64 %indvars.iv.i.i, 1
  br i1 %cmp21.i.i, label %for.body25.i.i, label %cleanup.loopexit.i.i

cleanup.loopexit.i.i:
  %48 = trunc i64 %indvars.iv.next.i.i to i32
  br label %cleanup.i.i

cleanup.i.i:
  %used.2.i.i = phi i32 [ %inc.i.i, %if.then.i.i ], [ %used.191.i.i, %if.end.i.i ], [ %48, %cleanup.loopexit.i.i ]
  %addresses.2.i.i = phi i64 [ %addresses.098.i.i, %if.then.i.i ], [ %addresses.1.i.i, %if.end.i.i ], [ %addresses.1.i.i, %cleanup.loopexit.i.i ]
  %indvars.iv.next107.i.i = add nuw nsw i64 %indvars.iv106.i.i, 1
  %exitcond.not.i.i = icmp eq i64 %indvars.iv.next107.i.i, %0
  br i1 %exitcond.not.i.i, label %for.cond.cleanup.i.i, label %for.body.i.i

land.rhs40.i.i:
  %retval.0.i90.i.i = phi ptr [ %call.i.i.i.i, %current_stream.exit.i.i ], [ %cond.i.i.i, %lor.lhs.false.i.i.i ]
  %alignment.i.i = getelementptr inbounds %struct.Route, ptr %call3, i64 0, i32 5
  %49 = load i64, ptr %alignment.i.i, align 8
  %rem.i.i = urem i64 %addresses.0.lcssa.i.i, %49
  %cmp41.i.i = icmp eq i64 %rem.i.i, 0
  %50 = load ptr, ptr %call3, align 8
  %stream1.i72.i.i = getelementptr inbounds %struct.Library, ptr %50, i64 0, i32 11
  %51 = load ptr, ptr %stream1.i72.i.i, align 8
  %tobool.not.i73.i.i = icmp eq ptr %51, null
  br i1 %tobool.not.i73.i.i, label %cond.false.i76.i.i, label %cond.true.i75.i.i

cond.true.i75.i.i:
  %call.i74.i.i = call ptr @PyLong_AsVoidPtr(ptr noundef nonnull %retval.0.i90.i.i)
  %52 = ptrtoint ptr %call.i74.i.i to i64
  br label %cond.end.i80.i.i

cond.false.i76.i.i:
  %call2.i.i.i = call i64 @PyThread_get_thread_ident()
  br label %cond.end.i80.i.i

cond.end.i80.i.i:
  %cond.i77.i.i = phi i64 [ %52, %cond.true.i75.i.i ], [ %call2.i.i.i, %cond.false.i76.i.i ]
  %shl.i.i.i = shl i64 %cond.i77.i.i, 1
  %conv.i.i.i = zext i1 %cmp41.i.i to i64
  %or.i.i.i = or i64 %shl.i.i.i, %conv.i.i.i
  %call3.i78.i.i = call ptr @PyLong_FromLongLong(i64 noundef %or.i.i.i)
  %tobool4.not.i79.i.i = icmp eq ptr %call3.i78.i.i, null
  br i1 %tobool4.not.i79.i.i, label %launch.exit.thread127.i, label %if.end.i81.i.i

launch.exit.thread127.i:
  call void @Py_DecRef(ptr noundef nonnull %retval.0.i90.i.i)
  call void @llvm.lifetime.end.p0(i64 400, ptr nonnull %arguments.i.i)
  br label %if.end62.i

if.end.i81.i.i:
  %sequences.i.i.i = getelementptr inbounds %struct.Route, ptr %call3, i64 0, i32 4
  %53 = load ptr, ptr %sequences.i.i.i, align 8
  %call5.i.i.i = call ptr @PyDict_GetItem(ptr noundef %53, ptr noundef nonnull %call3.i78.i.i)
  %tobool6.not.i.i.i = icmp eq ptr %call5.i.i.i, null
  br i1 %tobool6.not.i.i.i, label %if.else.i.i.i, label %cond.end10.i.i.i

cond.end10.i.i.i:
  %call8.i.i.i = call ptr @PyLong_AsVoidPtr(ptr noundef nonnull %call5.i.i.i)
  %tobool12.not.i.i.i = icmp eq ptr %call8.i.i.i, null
  br i1 %tobool12.not.i.i.i, label %if.else.i.i.i, label %land.lhs.true.i.i.i

land.lhs.true.i.i.i:
  %has_scratch.i.i.i = getelementptr inbounds %struct.Sequence, ptr %call8.i.i.i, i64 0, i32 2
  %54 = load i64, ptr %has_scratch.i.i.i, align 8
  %tobool13.not.i.i.i = icmp eq i64 %54, 0
  br i1 %tobool13.not.i.i.i, label %if.then20.i.i.i, label %land.lhs.true14.i.i.i

land.lhs.true14.i.i.i:
  %call15.i.i.i = call i32 @PyObject_IsTrue(ptr noundef nonnull %retval.0.i90.i.i)
  %tobool16.not.i.i.i = icmp eq i32 %call15.i.i.i, 0
  br i1 %tobool16.not.i.i.i, label %if.then20.i.i.i, label %land.lhs.true17.i.i.i

land.lhs.true17.i.i.i:
  %55 = load ptr, ptr %call8.i.i.i, align 8
  %56 = load ptr, ptr %55, align 8
  call void @llvm.lifetime.start.p0(i64 4, ptr nonnull %status.i.i.i.i)
  store i32 0, ptr %status.i.i.i.i, align 4
  %tobool.not.i.i.i.i = icmp eq ptr %56, null
  br i1 %tobool.not.i.i.i.i, label %is_captured.exit.thread.i.i.i, label %lor.lhs.false.i.i.i.i

lor.lhs.false.i.i.i.i:
  %find_capture.i.i.i.i = getelementptr inbounds %struct.Direct, ptr %56, i64 0, i32 6
  %57 = load ptr, ptr %find_capture.i.i.i.i, align 8
  %call.i.i82.i.i = call ptr @PyLong_AsVoidPtr(ptr noundef nonnull %retval.0.i90.i.i)
  %call1.i.i.i.i = call i32 %57(ptr noundef %call.i.i82.i.i, ptr noundef nonnull %status.i.i.i.i)
  %tobool2.not.i.i.i.i = icmp eq i32 %call1.i.i.i.i, 0
  br i1 %tobool2.not.i.i.i.i, label %is_captured.exit.i.i.i, label %is_captured.exit.thread.i.i.i

is_captured.exit.thread.i.i.i:
  call void @llvm.lifetime.end.p0(i64 4, ptr nonnull %status.i.i.i.i)
  br label %if.else.i.i.i

is_captured.exit.i.i.i:
  %58 = load i32, ptr %status.i.i.i.i, align 4
  %tobool3.i.not.i.i.i = icmp eq i32 %58, 0
  call void @llvm.lifetime.end.p0(i64 4, ptr nonnull %status.i.i.i.i)
  br i1 %tobool3.i.not.i.i.i, label %if.then20.i.i.i, label %if.else.i.i.i

if.then20.i.i.i:
  %acquire.i.i.i.i = getelementptr inbounds %struct.Sequence, ptr %call8.i.i.i, i64 0, i32 3
  %59 = load ptr, ptr %acquire.i.i.i.i, align 8
  %tobool.not.i44.i.i.i = icmp eq ptr %59, null
  br i1 %tobool.not.i44.i.i.i, label %if.end.i.i.i.i, label %land.lhs.true.i.i.i.i

land.lhs.true.i.i.i.i:
  %call.i45.i.i.i = call ptr @PyObject_CallObject(ptr noundef nonnull %59, ptr noundef null)
  call void @Py_DecRef(ptr noundef %call.i45.i.i.i)
  %cmp.i.not.i.i.i.i = icmp eq ptr %call.i45.i.i.i, null
  br i1 %cmp.i.not.i.i.i.i, label %launch.exit.i, label %if.end.i.i.i.i

if.end.i.i.i.i:
  %count.i.i.i.i = getelementptr inbounds %struct.Sequence, ptr %call8.i.i.i, i64 0, i32 1
  %60 = load i64, ptr %reals.i.i, align 8
  br label %land.rhs.i.i.i.i

land.rhs.i.i.i.i:
  %indvars.iv.i.i.i.i = phi i64 [ 0, %if.end.i.i.i.i ], [ %indvars.iv.next.i.i.i.i, %take_step.exit.i.i.i.i ]
  %61 = load i64, ptr %count.i.i.i.i, align 8
  %cmp.i.i.i.i = icmp sgt i64 %61, %indvars.iv.i.i.i.i
  br i1 %cmp.i.i.i.i, label %for.body.i.i.i.i, label %for.cond.cleanup.i.i.i.i

for.cond.cleanup.i.i.i.i:
  %is_done.0.lcssa.i.i.i.i = phi i32 [ 0, %take_step.exit.i.i.i.i ], [ 1, %land.rhs.i.i.i.i ]
  %release.i.i.i.i = getelementptr inbounds %struct.Sequence, ptr %call8.i.i.i, i64 0, i32 4
  %62 = load ptr, ptr %release.i.i.i.i, align 8
  %tobool7.not.i.i.i.i = icmp eq ptr %62, null
  br i1 %tobool7.not.i.i.i.i, label %launch.exit.i, label %if.then8.i.i.i.i

for.body.i.i.i.i:
  %63 = load ptr, ptr %call8.i.i.i, align 8
  %arrayidx.i.i.i.i = getelementptr inbounds %struct.Step, ptr %63, i64 %indvars.iv.i.i.i.i
  call void @llvm.lifetime.start.p0(i64 400, ptr nonnull %passed.i.i.i.i.i)
  store i64 0, ptr %reals.i.i.i.i.i, align 8
  %count.i.i.i.i.i = getelementptr inbounds %struct.Step, ptr %63, i64 %indvars.iv.i.i.i.i, i32 2
  %64 = load i64, ptr %count.i.i.i.i.i, align 8
  %conv.i20.i.i.i.i = trunc i64 %64 to i32
  store i32 %conv.i20.i.i.i.i, ptr %count1.i.i.i.i.i, align 8
  %cmp51.i.i.i.i.i = icmp sgt i64 %64, 0
  br i1 %cmp51.i.i.i.i.i, label %for.body.i.i.i.i.i, label %for.cond.cleanup.i.i.i.i.i

for.cond.cleanup.i.i.i.i.i:
  %65 = load ptr, ptr %arrayidx.i.i.i.i, align 8
  %tobool.not.i.i.i.i.i = icmp eq ptr %65, null
  br i1 %tobool.not.i.i.i.i.i, label %if.end.i.i.i.i.i, label %cond.true.i.i.i.i.i

for.body.i.i.i.i.i:
  %indvars.iv.i.i.i.i.i = phi i64 [ %indvars.iv.next.i.i.i.i.i, %for.body.i.i.i.i.i ], [ 0, %for.body.i.i.i.i ]
  %arrayidx.i.i.i.i.i = getelementptr inbounds [48 x %union.Cell], ptr %passed.i.i.i.i.i, i64 0, i64 %indvars.iv.i.i.i.i.i
  %arrayidx7.i.i.i.i.i = getelementptr inbounds %struct.Step, ptr %63, i64 %indvars.iv.i.i.i.i, i32 3, i64 %indvars.iv.i.i.i.i.i
  %66 = load i64, ptr %arrayidx7.i.i.i.i.i, align 8
  %arrayidx8.i.i.i.i.i = getelementptr inbounds [48 x %union.Cell], ptr %arguments.i.i, i64 0, i64 %66
  %67 = load i64, ptr %arrayidx8.i.i.i.i.i, align 8
  store i64 %67, ptr %arrayidx.i.i.i.i.i, align 8
  %shr.i.i.i.i.i = lshr i64 %60, %66
  %and.i.i.i.i.i = and i64 %shr.i.i.i.i.i, 1
  %shl.i.i.i.i.i = shl nuw i64 %and.i.i.i.i.i, %indvars.iv.i.i.i.i.i
  %68 = load i64, ptr %reals.i.i.i.i.i, align 8
  %or.i.i.i.i.i = or i64 %shl.i.i.i.i.i, %68
  store i64 %or.i.i.i.i.i, ptr %reals.i.i.i.i.i, align 8
  %indvars.iv.next.i.i.i.i.i = add nuw nsw i64 %indvars.iv.i.i.i.i.i, 1
  %exitcond.not.i.i.i.i.i = icmp eq i64 %indvars.iv.next.i.i.i.i.i, %64
  br i1 %exitcond.not.i.i.i.i.i, label %for.cond.cleanup.i.i.i.i.i, label %for.body.i.i.i.i.i

cond.true.i.i.i.i.i:
  call void @llvm.lifetime.start.p0(i64 4096, ptr nonnull %cells.i.i.i.i.i.i)
  call void @llvm.lifetime.start.p0(i64 2048, ptr nonnull %pointers.i.i.i.i.i.i)
  %run.i.i.i.i.i.i = getelementptr inbounds %struct.Direct, ptr %65, i64 0, i32 3
  %69 = load ptr, ptr %run.i.i.i.i.i.i, align 8
  %tobool.not.i.i.i.i.i.i = icmp eq ptr %69, null
  %cond.i.i.i.i.i.i = select i1 %tobool.not.i.i.i.i.i.i, i32 1, i32 2
  %conv1.i.i.i.i.i.i = zext i32 %cond.i.i.i.i.i.i to i64
  %count.i.i.i.i.i.i = getelementptr inbounds %struct.Direct, ptr %65, i64 0, i32 1
  %70 = load i64, ptr %count.i.i.i.i.i.i, align 8
  %mul.i.i.i.i.i.i = mul nsw i64 %70, %conv1.i.i.i.i.i.i
  %cmp112.i.i.i.i.i.i = icmp sgt i64 %mul.i.i.i.i.i.i, 0
  br i1 %cmp112.i.i.i.i.i.i, label %for.body.lr.ph.i.i.i.i.i.i, label %for.cond7.preheader.i.i.i.i.i.i

for.body.lr.ph.i.i.i.i.i.i:
  %71 = load ptr, ptr %65, align 8
  br label %for.body.i.i.i.i.i.i

for.cond7.preheader.i.i.i.i.i.i:
  %72 = load i32, ptr %count1.i.i.i.i.i, align 8
  %cmp9115.i.i.i.i.i.i = icmp sgt i32 %72, 0
  br i1 %cmp9115.i.i.i.i.i.i, label %for.body12.lr.ph.i.i.i.i.i.i, label %for.cond.cleanup11.i.i.i.i.i.i

for.body12.lr.ph.i.i.i.i.i.i:
  %codes.i.i.i.i.i.i = getelementptr inbounds %struct.Direct, ptr %65, i64 0, i32 2
  %73 = load ptr, ptr %codes.i.i.i.i.i.i, align 8
  %wide.trip.count.i.i.i.i.i.i = zext i32 %72 to i64
  br label %for.body12.i.i.i.i.i.i

for.body.i.i.i.i.i.i:
  %indvars.iv.i.i.i.i.i.i = phi i64 [ 0, %for.body.lr.ph.i.i.i.i.i.i ], [ %indvars.iv.next.i.i.i.i.i.i, %for.body.i.i.i.i.i.i ]
  %arrayidx.i.i.i.i.i.i = getelementptr inbounds i64, ptr %71, i64 %indvars.iv.i.i.i.i.i.i
  %74 = load i64, ptr %arrayidx.i.i.i.i.i.i, align 8
  %arrayidx5.i.i.i.i.i.i = getelementptr inbounds [512 x %union.Cell], ptr %cells.i.i.i.i.i.i, i64 0, i64 %indvars.iv.i.i.i.i.i.i
  store i64 %74, ptr %arrayidx5.i.i.i.i.i.i, align 8
  %indvars.iv.next.i.i.i.i.i.i = add nuw nsw i64 %indvars.iv.i.i.i.i.i.i, 1
  %exitcond.not.i.i.i.i.i.i = icmp eq i64 %indvars.iv.next.i.i.i.i.i.i, %mul.i.i.i.i.i.i
  br i1 %exitcond.not.i.i.i.i.i.i, label %for.cond7.preheader.i.i.i.i.i.i, label %for.body.i.i.i.i.i.i

for.cond.cleanup11.i.i.i.i.i.i:
  br i1 %tobool.not.i.i.i.i.i.i, label %if.then33.i.i.i.i.i.i, label %if.end55.i.i.i.i.i.i

for.body12.i.i.i.i.i.i:
  %indvars.iv121.i.i.i.i.i.i = phi i64 [ 0, %for.body12.lr.ph.i.i.i.i.i.i ], [ %indvars.iv.next122.i.i.i.i.i.i, %if.end.i.i.i.i.i.i ]
  %indvars.iv.next122.i.i.i.i.i.i = add nuw nsw i64 %indvars.iv121.i.i.i.i.i.i, 1
  %75 = trunc i64 %indvars.iv.next122.i.i.i.i.i.i to i32
  %add.i.i.i.i.i.i = mul i32 %cond.i.i.i.i.i.i, %75
  %sub.i.i.i.i.i.i = add nsw i32 %add.i.i.i.i.i.i, -1
  %idxprom14.i.i.i.i.i.i = sext i32 %sub.i.i.i.i.i.i to i64
  %arrayidx15.i.i.i.i.i.i = getelementptr inbounds [512 x %union.Cell], ptr %cells.i.i.i.i.i.i, i64 0, i64 %idxprom14.i.i.i.i.i.i
  %arrayidx18.i.i.i.i.i.i = getelementptr inbounds [48 x %union.Cell], ptr %passed.i.i.i.i.i, i64 0, i64 %indvars.iv121.i.i.i.i.i.i
  %76 = load i64, ptr %arrayidx18.i.i.i.i.i.i, align 8
  store i64 %76, ptr %arrayidx15.i.i.i.i.i.i, align 8
  %arrayidx20.i.i.i.i.i.i = getelementptr inbounds i8, ptr %73, i64 %indvars.iv121.i.i.i.i.i.i
  %77 = load i8, ptr %arrayidx20.i.i.i.i.i.i, align 1
  %cmp22.i.i.i.i.i.i = icmp eq i8 %77, 102
  br i1 %cmp22.i.i.i.i.i.i, label %if.then.i.i.i.i.i.i, label %if.end.i.i.i.i.i.i

if.then.i.i.i.i.i.i:
  %78 = bitcast i64 %76 to double
  %conv27.i.i.i.i.i.i = fptrunc double %78 to float
  store float %conv27.i.i.i.i.i.i, ptr %arrayidx15.i.i.i.i.i.i, align 8
  br label %if.end.i.i.i.i.i.i

if.end.i.i.i.i.i.i:
  %exitcond124.not.i.i.i.i.i.i = icmp eq i64 %indvars.iv.next122.i.i.i.i.i.i, %wide.trip.count.i.i.i.i.i.i
  br i1 %exitcond124.not.i.i.i.i.i.i, label %for.cond.cleanup11.i.i.i.i.i.i, label %for.body12.i.i.i.i.i.i

if.then33.i.i.i.i.i.i:
  call void @llvm.lifetime.start.p0(i64 8, ptr nonnull %context.i.i.i.i.i.i)
  store ptr null, ptr %context.i.i.i.i.i.i, align 8
  %find_context.i.i.i.i.i.i = getelementptr inbounds %struct.Direct, ptr %65, i64 0, i32 5
  %79 = load ptr, ptr %find_context.i.i.i.i.i.i, align 8
  %call.i.i.i.i.i.i = call i32 %79(ptr noundef nonnull %context.i.i.i.i.i.i)
  %tobool34.not.i.i.i.i.i.i = icmp eq i32 %call.i.i.i.i.i.i, 0
  br i1 %tobool34.not.i.i.i.i.i.i, label %lor.lhs.false.i.i.i.i.i.i, label %cond.end.thread41.i.i.i.i.i

lor.lhs.false.i.i.i.i.i.i:
  %80 = load ptr, ptr %context.i.i.i.i.i.i, align 8
  %context35.i.i.i.i.i.i = getelementptr inbounds %struct.Direct, ptr %65, i64 0, i32 9
  %81 = load ptr, ptr %context35.i.i.i.i.i.i, align 8
  %cmp36.not.i.i.i.i.i.i = icmp eq ptr %80, %81
  br i1 %cmp36.not.i.i.i.i.i.i, label %for.cond41.preheader.i.i.i.i.i.i, label %cond.end.thread41.i.i.i.i.i

for.cond41.preheader.i.i.i.i.i.i:
  %82 = load i64, ptr %count.i.i.i.i.i.i, align 8
  %cmp44117.i.i.i.i.i.i = icmp sgt i64 %82, 0
  br i1 %cmp44117.i.i.i.i.i.i, label %vector.ph, label %cleanup.i.i.i.i.i.i

vector.ph:
  %n.rnd.up = add i64 %82, 1
  %n.vec = and i64 %n.rnd.up, -2
  %trip.count.minus.1 = add i64 %82, -1
  %broadcast.splatinsert = insertelement <2 x i64> poison, i64 %trip.count.minus.1, i64 0
  %broadcast.splat = shufflevector <2 x i64> %broadcast.splatinsert, <2 x i64> poison, <2 x i32> zeroinitializer
  br label %vector.body

vector.body:
  %index = phi i64 [ 0, %vector.ph ], [ %index.next, %pred.store.continue125 ]
  %vec.ind = phi <2 x i64> [ <i64 0, i64 1>, %vector.ph ], [ %vec.ind.next, %pred.store.continue125 ]
  %83 = icmp ule <2 x i64> %vec.ind, %broadcast.splat
  %84 = extractelement <2 x i1> %83, i64 0
  br i1 %84, label %pred.store.if, label %pred.store.continue

pred.store.if:
  %85 = getelementptr inbounds [256 x ptr], ptr %pointers.i.i.i.i.i.i, i64 0, i64 %index
  %86 = getelementptr inbounds [512 x %union.Cell], ptr %cells.i.i.i.i.i.i, i64 0, i64 %index
  store ptr %86, ptr %85, align 16
  br label %pred.store.continue

pred.store.continue:
  %87 = extractelement <2 x i1> %83, i64 1
  br i1 %87, label %pred.store.if124, label %pred.store.continue125

pred.store.if124:
  %88 = or i64 %index, 1
  %89 = getelementptr inbounds [256 x ptr], ptr %pointers.i.i.i.i.i.i, i64 0, i64 %88
  %90 = getelementptr inbounds [512 x %union.Cell], ptr %cells.i.i.i.i.i.i, i64 0, i64 %88
  store ptr %90, ptr %89, align 8
  br label %pred.store.continue125

pred.store.continue125:
  %index.next = add i64 %index, 2
  %vec.ind.next = add <2 x i64> %vec.ind, <i64 2, i64 2>
  %91 = icmp eq i64 %index.next, %n.vec
  br i1 %91, label %cleanup.i.i.i.i.i.i, label %vector.body

cleanup.i.i.i.i.i.i:
  call void @llvm.lifetime.end.p0(i64 8, ptr nonnull %context.i.i.i.i.i.i)
  br label %if.end55.i.i.i.i.i.i

if.end55.i.i.i.i.i.i:
  %call56.i.i.i.i.i.i = call ptr @PyEval_SaveThread()
  %92 = load ptr, ptr %run.i.i.i.i.i.i, align 8
  %tobool58.not.i.i.i.i.i.i = icmp eq ptr %92, null
  br i1 %tobool58.not.i.i.i.i.i.i, label %cond.false.i.i.i.i.i.i, label %cond.true.i.i.i.i.i.i

cond.true.i.i.i.i.i.i:
  %job.i.i.i.i.i.i = getelementptr inbounds %struct.Direct, ptr %65, i64 0, i32 7
  %93 = load ptr, ptr %job.i.i.i.i.i.i, align 8
  %call60.i.i.i.i.i.i = call i32 %92(ptr noundef %93, ptr noundef nonnull %cells.i.i.i.i.i.i)
  br label %cond.end.i.i.i.i.i.i

cond.false.i.i.i.i.i.i:
  %launch.i.i.i.i.i.i = getelementptr inbounds %struct.Direct, ptr %65, i64 0, i32 4
  %94 = load ptr, ptr %launch.i.i.i.i.i.i, align 8
  %job61.i.i.i.i.i.i = getelementptr inbounds %struct.Direct, ptr %65, i64 0, i32 7
  %95 = load ptr, ptr %job61.i.i.i.i.i.i, align 8
  %function.i.i.i.i.i.i = getelementptr inbounds %struct.Direct, ptr %65, i64 0, i32 8
  %96 = load ptr, ptr %function.i.i.i.i.i.i, align 8
  %call63.i.i.i.i.i.i = call i32 %94(ptr noundef %95, ptr noundef %96, ptr noundef nonnull %pointers.i.i.i.i.i.i, ptr noundef null)
  br label %cond.end.i.i.i.i.i.i

cond.end.i.i.i.i.i.i:
  %cond64.i.i.i.i.i.i = phi i32 [ %call60.i.i.i.i.i.i, %cond.true.i.i.i.i.i.i ], [ %call63.i.i.i.i.i.i, %cond.false.i.i.i.i.i.i ]
  call void @PyEval_RestoreThread(ptr noundef %call56.i.i.i.i.i.i)
  %tobool65.not.i.i.i.i.i.i = icmp eq i32 %cond64.i.i.i.i.i.i, 0
  br i1 %tobool65.not.i.i.i.i.i.i, label %cond.end.i.i.i.i.i, label %lor.lhs.false66.i.i.i.i.i.i

lor.lhs.false66.i.i.i.i.i.i:
  %97 = load ptr, ptr %run.i.i.i.i.i.i, align 8
  %tobool68.not.i.i.i.i.i.i = icmp eq ptr %97, null
  br i1 %tobool68.not.i.i.i.i.i.i, label %cond.end.thread48.i.i.i.i.i, label %cond.end.thread44.i.i.i.i.i

cond.end.thread48.i.i.i.i.i:
  call void @llvm.lifetime.end.p0(i64 2048, ptr nonnull %pointers.i.i.i.i.i.i)
  call void @llvm.lifetime.end.p0(i64 4096, ptr nonnull %cells.i.i.i.i.i.i)
  br label %if.end.i.i.i.i.i

cond.end.thread44.i.i.i.i.i:
  %fail.i.i.i.i.i.i = getelementptr inbounds %struct.Direct, ptr %65, i64 0, i32 10
  %98 = load ptr, ptr %fail.i.i.i.i.i.i, align 8
  %call72.i.i.i.i.i.i = call ptr @PyObject_CallObject(ptr noundef %98, ptr noundef null)
  call void @Py_DecRef(ptr noundef %call72.i.i.i.i.i.i)
  call void @llvm.lifetime.end.p0(i64 2048, ptr nonnull %pointers.i.i.i.i.i.i)
  call void @llvm.lifetime.end.p0(i64 4096, ptr nonnull %cells.i.i.i.i.i.i)
  br label %if.then.i.i.i.i.i

cond.end.thread41.i.i.i.i.i:
  call void @llvm.lifetime.end.p0(i64 8, ptr nonnull %context.i.i.i.i.i.i)
  call void @llvm.lifetime.end.p0(i64 2048, ptr nonnull %pointers.i.i.i.i.i.i)
  call void @llvm.lifetime.end.p0(i64 4096, ptr nonnull %cells.i.i.i.i.i.i)
  br label %if.end.i.i.i.i.i

cond.end.i.i.i.i.i:
  call void @llvm.lifetime.end.p0(i64 2048, ptr nonnull %pointers.i.i.i.i.i.i)
  call void @llvm.lifetime.end.p0(i64 4096, ptr nonnull %cells.i.i.i.i.i.i)
  br label %if.then.i.i.i.i.i

if.then.i.i.i.i.i:
  %conv17.i.i.i.i.i = zext i1 %tobool65.not.i.i.i.i.i.i to i32
  br label %take_step.exit.i.i.i.i

if.end.i.i.i.i.i:
  %call18.i.i.i.i.i = call fastcc ptr @as_tuple(ptr noundef nonnull %passed.i.i.i.i.i)
  %tobool19.not.i.i.i.i.i = icmp eq ptr %call18.i.i.i.i.i, null
  br i1 %tobool19.not.i.i.i.i.i, label %land.end.i.i.i.i.i, label %land.rhs.i.i.i.i.i

land.rhs.i.i.i.i.i:
  %by_python.i.i.i.i.i = getelementptr inbounds %struct.Step, ptr %63, i64 %indvars.iv.i.i.i.i, i32 1
  %99 = load ptr, ptr %by_python.i.i.i.i.i, align 8
  %call20.i.i.i.i.i = call ptr @PyObject_CallObject(ptr noundef %99, ptr noundef nonnull %call18.i.i.i.i.i)
  call void @Py_DecRef(ptr noundef %call20.i.i.i.i.i)
  %cmp.i.i.i.i.i.i = icmp ne ptr %call20.i.i.i.i.i, null
  %conv.i.i.i.i.i.i = zext i1 %cmp.i.i.i.i.i.i to i32
  br label %land.end.i.i.i.i.i

land.end.i.i.i.i.i:
  %land.ext.i.i.i.i.i = phi i32 [ 0, %if.end.i.i.i.i.i ], [ %conv.i.i.i.i.i.i, %land.rhs.i.i.i.i.i ]
  call void @Py_DecRef(ptr noundef %call18.i.i.i.i.i)
  br label %take_step.exit.i.i.i.i

take_step.exit.i.i.i.i:
  %retval.0.i.i.i.i.i = phi i32 [ %conv17.i.i.i.i.i, %if.then.i.i.i.i.i ], [ %land.ext.i.i.i.i.i, %land.end.i.i.i.i.i ]
  call void @llvm.lifetime.end.p0(i64 400, ptr nonnull %passed.i.i.i.i.i)
  %indvars.iv.next.i.i.i.i = add nuw i64 %indvars.iv.i.i.i.i, 1
  %tobool4.not.i.i.i.i = icmp eq i32 %retval.0.i.i.i.i.i, 0
  br i1 %tobool4.not.i.i.i.i, label %for.cond.cleanup.i.i.i.i, label %land.rhs.i.i.i.i

if.then8.i.i.i.i:
  call void @llvm.lifetime.start.p0(i64 8, ptr nonnull %kind.i.i.i.i)
  call void @llvm.lifetime.start.p0(i64 8, ptr nonnull %error.i.i.i.i)
  call void @llvm.lifetime.start.p0(i64 8, ptr nonnull %traceback.i.i.i.i)
  call void @PyErr_Fetch(ptr noundef nonnull %kind.i.i.i.i, ptr noundef nonnull %error.i.i.i.i, ptr noundef nonnull %traceback.i.i.i.i)
  %100 = load ptr, ptr %release.i.i.i.i, align 8
  %call10.i.i.i.i = call ptr @PyObject_CallObject(ptr noundef %100, ptr noundef null)
  call void @Py_DecRef(ptr noundef %call10.i.i.i.i)
  %101 = load ptr, ptr %kind.i.i.i.i, align 8
  %102 = load ptr, ptr %error.i.i.i.i, align 8
  %103 = load ptr, ptr %traceback.i.i.i.i, align 8
  call void @PyErr_Restore(ptr noundef %101, ptr noundef %102, ptr noundef %103)
  call void @llvm.lifetime.end.p0(i64 8, ptr nonnull %traceback.i.i.i.i)
  call void @llvm.lifetime.end.p0(i64 8, ptr nonnull %error.i.i.i.i)
  call void @llvm.lifetime.end.p0(i64 8, ptr nonnull %kind.i.i.i.i)
  br label %launch.exit.i

if.else.i.i.i:
  %call22.i.i.i = call fastcc ptr @as_tuple(ptr noundef nonnull %arguments.i.i)
  %tobool23.not.i.i.i = icmp eq ptr %call22.i.i.i, null
  br i1 %tobool23.not.i.i.i, label %land.end.i.i.i, label %land.rhs.i.i.i

land.rhs.i.i.i:
  %run.i.i.i = getelementptr inbounds %struct.Route, ptr %call3, i64 0, i32 3
  %104 = load ptr, ptr %run.i.i.i, align 8
  %call.i46.i.i.i = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr noundef %104, ptr noundef nonnull %call22.i.i.i, ptr noundef nonnull %retval.0.i90.i.i, ptr noundef nonnull %call3.i78.i.i, ptr noundef null)
  call void @Py_DecRef(ptr noundef %call.i46.i.i.i)
  %cmp.i47.i.i.i = icmp ne ptr %call.i46.i.i.i, null
  %conv.i.i.i.i = zext i1 %cmp.i47.i.i.i to i32
  br label %land.end.i.i.i

land.end.i.i.i:
  %land.ext.i.i.i = phi i32 [ 0, %if.else.i.i.i ], [ %conv.i.i.i.i, %land.rhs.i.i.i ]
  call void @Py_DecRef(ptr noundef %call22.i.i.i)
  br label %launch.exit.i

launch.exit.thread.i:
  call void @Py_DecRef(ptr noundef null)
  call void @llvm.lifetime.end.p0(i64 400, ptr nonnull %arguments.i.i)
  br label %if.end62.i

launch.exit.i:
  %is_done.0.i.i.i = phi i32 [ %land.ext.i.i.i, %land.end.i.i.i ], [ 0, %land.lhs.true.i.i.i.i ], [ %is_done.0.lcssa.i.i.i.i, %if.then8.i.i.i.i ], [ %is_done.0.lcssa.i.i.i.i, %for.cond.cleanup.i.i.i.i ]
  call void @Py_DecRef(ptr noundef nonnull %call3.i78.i.i)
  %tobool43.i.not.i = icmp eq i32 %is_done.0.i.i.i, 0
  call void @Py_DecRef(ptr noundef %retval.0.i90.i.i)
  call void @llvm.lifetime.end.p0(i64 400, ptr nonnull %arguments.i.i)
  br i1 %tobool43.i.not.i, label %if.end62.i, label %if.then50.i

if.then50.i:
  %note_written.i = getelementptr inbounds %struct.Library, ptr %16, i64 0, i32 13
  %105 = load ptr, ptr %note_written.i, align 8
  %tobool51.i = icmp eq ptr %105, null
  %or.cond.i = or i1 %cmp6.i, %tobool51.i
  br i1 %or.cond.i, label %if.end57.i, label %if.then54.i

if.then54.i:
  %call.i111.i = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr noundef nonnull %105, ptr noundef nonnull %result.0.i, ptr noundef null, ptr noundef null, ptr noundef null)
  call void @Py_DecRef(ptr noundef %call.i111.i)
  br label %if.end57.i

if.end57.i:
  %call58.i = call ptr @PyErr_Occurred()
  %tobool59.not.i = icmp eq ptr %call58.i, null
  br i1 %tobool59.not.i, label %if.end44, label %if.end62.i

if.end62.i:
  call void @Py_DecRef(ptr noundef %result.0.i)
  br label %if.end44

if.end44:
  %tobool40.not121 = phi i1 [ true, %for.cond.cleanup9 ], [ false, %if.end62.i ], [ false, %if.end57.i ]
  %tobool.lcssa119 = phi i1 [ %tobool, %for.cond.cleanup9 ], [ %tobool.lcssa118, %if.end62.i ], [ %tobool.lcssa118, %if.end57.i ]
  %result.1 = phi ptr [ %result.0110, %for.cond.cleanup9 ], [ null, %if.end62.i ], [ %result.0.i, %if.end57.i ]
  call void @Py_DecRef(ptr noundef %call1)
  %or.cond = and i1 %tobool.lcssa119, %tobool40.not121
  br i1 %or.cond, label %for.inc52, label %cleanup54

for.inc52:
  %has_views.1.ph = phi i32 [ %has_views.0109, %for.body ], [ 1, %if.end44 ]
  %result.2.ph = phi ptr [ %result.0110, %for.body ], [ %result.1, %if.end44 ]
  %inc53 = add nuw nsw i64 %next.0108, 1
  %call = call i64 @PyList_Size(ptr noundef %routes)
  %cmp = icmp slt i64 %inc53, %call
  br i1 %cmp, label %for.body, label %cleanup54

cleanup54:
  %result.3 = phi ptr [ %result.2.ph, %for.inc52 ], [ %result.1, %if.end44 ]
  %tobool56.not = icmp eq ptr %result.3, null
  br i1 %tobool56.not, label %lor.lhs.false57, label %cleanup62

lor.lhs.false57:
  %call58 = call ptr @PyErr_Occurred()
  %tobool59.not = icmp eq ptr %call58, null
  br i1 %tobool59.not, label %if.end61, label %cleanup62

if.end61:
  call void @Py_IncRef(ptr noundef nonnull @_Py_NoneStruct)
  br label %cleanup62

cleanup62:
  %retval.0 = phi ptr [ @_Py_NoneStruct, %if.end61 ], [ null, %lor.lhs.false57 ], [ %result.3, %cleanup54 ]
  call void @llvm.lifetime.end.p0(i64 512, ptr nonnull %views)
  ret ptr %retval.0
}

declare void @llvm.lifetime.start.p0(i64 immarg, ptr nocapture)

declare i64 @PyList_Size(ptr noundef) local_unnamed_addr

declare ptr @PyList_GetItem(ptr noundef, i64 noundef) local_unnamed_addr

declare ptr @PyLong_AsVoidPtr(ptr noundef) local_unnamed_addr

declare ptr @PyTuple_GetItem(ptr noundef, i64 noundef) local_unnamed_addr

declare void @Py_IncRef(ptr noundef) local_unnamed_addr

define internal fastcc i32 @look_at(ptr nocapture noundef readonly %library, ptr noundef %array, ptr nocapture noundef %view) unnamed_addr {
entry:
  %extents.i = alloca [2 x i64], align 16
  %tensor.i = alloca %struct.DLTensor, align 8
  %type = getelementptr inbounds %struct.Object, ptr %array, i64 0, i32 1
  %0 = load ptr, ptr %type, align 8
  %1 = load ptr, ptr %library, align 8
  %cmp.not = icmp eq ptr %0, %1
  br i1 %cmp.not, label %if.end, label %return

if.end:
  %numpy_dtype = getelementptr inbounds %struct.Library, ptr %library, i64 0, i32 1
  %2 = load ptr, ptr %numpy_dtype, align 8
  %tobool.not = icmp eq ptr %2, null
  br i1 %tobool.not, label %if.end3, label %if.then2

if.then2:
  %flags.i = getelementptr inbounds %struct.NumPyArray, ptr %array, i64 0, i32 7
  %3 = load i32, ptr %flags.i, align 8
  %and.i = and i32 %3, 1281
  %cmp.i = icmp eq i32 %and.i, 1281
  br i1 %cmp.i, label %land.lhs.true.i, label %return

land.lhs.true.i:
  %dtype.i = getelementptr inbounds %struct.NumPyArray, ptr %array, i64 0, i32 6
  %4 = load ptr, ptr %dtype.i, align 8
  %call.i = tail call i32 @PyObject_RichCompareBool(ptr noundef %4, ptr noundef nonnull %2, i32 noundef 2)
  %cmp1.i = icmp eq i32 %call.i, 1
  br i1 %cmp1.i, label %land.rhs.i, label %return

land.rhs.i:
  %data.i = getelementptr inbounds %struct.NumPyArray, ptr %array, i64 0, i32 1
  %5 = load ptr, ptr %data.i, align 8
  %rank.i = getelementptr inbounds %struct.NumPyArray, ptr %array, i64 0, i32 2
  %6 = load i32, ptr %rank.i, align 8
  %conv.i = sext i32 %6 to i64
  %shape.i = getelementptr inbounds %struct.NumPyArray, ptr %array, i64 0, i32 3
  %7 = load ptr, ptr %shape.i, align 8
  %cmp.i.i = icmp sgt i32 %6, 2
  br i1 %cmp.i.i, label %return, label %if.end.i.i

if.end.i.i:
  %8 = ptrtoint ptr %5 to i64
  %cmp4.i.i = icmp sgt i32 %6, 0
  br i1 %cmp4.i.i, label %cond.end.i.i, label %cond.end9.i.i

cond.end.i.i:
  %9 = load i64, ptr %7, align 8
  %cmp5.not.i.i = icmp eq i32 %6, 1
  br i1 %cmp5.not.i.i, label %cond.end9.i.i, label %cond.true6.i.i

cond.true6.i.i:
  %arrayidx7.i.i = getelementptr inbounds i64, ptr %7, i64 1
  %10 = load i64, ptr %arrayidx7.i.i, align 8
  br label %cond.end9.i.i

cond.end9.i.i:
  %cond19.i.i = phi i64 [ %9, %cond.true6.i.i ], [ %9, %cond.end.i.i ], [ 1, %if.end.i.i ]
  %cond10.i.i = phi i64 [ %10, %cond.true6.i.i ], [ 1, %cond.end.i.i ], [ 1, %if.end.i.i ]
  store i64 %8, ptr %view, align 8
  %.compoundliteral.sroa.2.0..sroa_idx.i.i = getelementptr inbounds i8, ptr %view, i64 8
  store i64 %conv.i, ptr %.compoundliteral.sroa.2.0..sroa_idx.i.i, align 8
  %.compoundliteral.sroa.3.0..sroa_idx.i.i = getelementptr inbounds i8, ptr %view, i64 16
  store i64 %cond19.i.i, ptr %.compoundliteral.sroa.3.0..sroa_idx.i.i, align 8
  %.compoundliteral.sroa.4.0..sroa_idx.i.i = getelementptr inbounds i8, ptr %view, i64 24
  store i64 %cond10.i.i, ptr %.compoundliteral.sroa.4.0..sroa_idx.i.i, align 8
  %cmp11.i.i = icmp ne ptr %5, null
  %11 = zext i1 %cmp11.i.i to i32
  br label %return

if.end3:
  %to_tensor = getelementptr inbounds %struct.Library, ptr %library, i64 0, i32 2
  %12 = load ptr, ptr %to_tensor, align 8
  %tobool4.not = icmp eq ptr %12, null
  br i1 %tobool4.not, label %if.end11, label %if.then5

if.then5:
  call void @llvm.lifetime.start.p0(i64 48, ptr nonnull %tensor.i)
  %requires_grad.i = getelementptr inbounds %struct.Library, ptr %library, i64 0, i32 15
  %13 = load ptr, ptr %requires_grad.i, align 8
  %call.i25 = tail call ptr @PyObject_GetAttr(ptr noundef nonnull %array, ptr noundef %13)
  %call1.i = tail call fastcc i32 @is_true(ptr noundef %call.i25)
  %tobool.not.i = icmp eq i32 %call1.i, 0
  br i1 %tobool.not.i, label %if.end.i, label %if.end10

if.end.i:
  %is_neg.i = getelementptr inbounds %struct.Library, ptr %library, i64 0, i32 16
  %14 = load ptr, ptr %is_neg.i, align 8
  %call2.i = tail call ptr (ptr, ptr, ...) @PyObject_CallMethodObjArgs(ptr noundef nonnull %array, ptr noundef %14, ptr noundef null)
  %call3.i = tail call fastcc i32 @is_true(ptr noundef %call2.i)
  %tobool4.not.i = icmp eq i32 %call3.i, 0
  br i1 %tobool4.not.i, label %if.end6.i, label %if.end10

if.end6.i:
  %15 = load ptr, ptr %to_tensor, align 8
  %call7.i = call i32 %15(ptr noundef nonnull %array, ptr noundef nonnull %tensor.i)
  %tobool8.i = icmp eq i32 %call7.i, 0
  %16 = load ptr, ptr %tensor.i, align 8
  %tobool9.i = icmp ne ptr %16, null
  %or.cond.i = select i1 %tobool8.i, i1 %tobool9.i, i1 false
  br i1 %or.cond.i, label %if.end11.i, label %if.end10

if.end11.i:
  %dtype.i26 = getelementptr inbounds %struct.DLTensor, ptr %tensor.i, i64 0, i32 4
  %17 = load i32, ptr %dtype.i26, align 4
  %conv.i27 = zext i32 %17 to i64
  %dtype12.i = getelementptr inbounds %struct.Library, ptr %library, i64 0, i32 5
  %18 = load i64, ptr %dtype12.i, align 8
  %cmp.not.i = icmp eq i64 %18, %conv.i27
  br i1 %cmp.not.i, label %lor.lhs.false14.i, label %if.end10

lor.lhs.false14.i:
  %device_type.i = getelementptr inbounds %struct.DLTensor, ptr %tensor.i, i64 0, i32 1
  %19 = load i32, ptr %device_type.i, align 8
  %conv15.i = sext i32 %19 to i64
  %device_type16.i = getelementptr inbounds %struct.Library, ptr %library, i64 0, i32 3
  %20 = load i64, ptr %device_type16.i, align 8
  %cmp17.not.i = icmp eq i64 %20, %conv15.i
  br i1 %cmp17.not.i, label %if.end20.i, label %if.end10

if.end20.i:
  %device_id.i = getelementptr inbounds %struct.Library, ptr %library, i64 0, i32 4
  %21 = load i64, ptr %device_id.i, align 8
  %cmp21.i = icmp slt i64 %21, 0
  %device_id23.i = getelementptr inbounds %struct.DLTensor, ptr %tensor.i, i64 0, i32 2
  %22 = load i32, ptr %device_id23.i, align 4
  %conv24.i = sext i32 %22 to i64
  %cmp26.not.i = icmp eq i64 %21, %conv24.i
  %or.cond65.i = select i1 %cmp21.i, i1 true, i1 %cmp26.not.i
  br i1 %or.cond65.i, label %if.end29.i, label %if.end10

if.end29.i:
  %rank.i28 = getelementptr inbounds %struct.DLTensor, ptr %tensor.i, i64 0, i32 3
  %23 = load i32, ptr %rank.i28, align 8
  %strides.i = getelementptr inbounds %struct.DLTensor, ptr %tensor.i, i64 0, i32 6
  %24 = load ptr, ptr %strides.i, align 8
  %tobool33.i = icmp eq ptr %24, null
  %cmp3166.i = icmp slt i32 %23, 1
  %.not67.i = select i1 %cmp3166.i, i1 true, i1 %tobool33.i
  br i1 %.not67.i, label %if.end29.for.end_crit_edge.i, label %for.body.lr.ph.i

if.end29.for.end_crit_edge.i:
  %shape49.phi.trans.insert.i = getelementptr inbounds %struct.DLTensor, ptr %tensor.i, i64 0, i32 5
  %.pre.i = load ptr, ptr %shape49.phi.trans.insert.i, align 8
  br label %for.end.i

for.body.lr.ph.i:
  %sub.i = add nsw i32 %23, -1
  %conv30.i = zext i32 %sub.i to i64
  %shape.i29 = getelementptr inbounds %struct.DLTensor, ptr %tensor.i, i64 0, i32 5
  %25 = load ptr, ptr %shape.i29, align 8
  br label %for.body.i

for.body.i:
  %step.069.i = phi i64 [ 1, %for.body.lr.ph.i ], [ %mul.i, %for.inc.i ]
  %axis.068.i = phi i64 [ %conv30.i, %for.body.lr.ph.i ], [ %dec.i, %for.inc.i ]
  %arrayidx.i = getelementptr inbounds i64, ptr %25, i64 %axis.068.i
  %26 = load i64, ptr %arrayidx.i, align 8
  %cmp34.not.i = icmp eq i64 %26, 1
  br i1 %cmp34.not.i, label %for.inc.i, label %land.lhs.true36.i

land.lhs.true36.i:
  %arrayidx38.i = getelementptr inbounds i64, ptr %24, i64 %axis.068.i
  %27 = load i64, ptr %arrayidx38.i, align 8
  %cmp39.not.i = icmp eq i64 %27, %step.069.i
  br i1 %cmp39.not.i, label %for.inc.i, label %if.end10

for.inc.i:
  %dec.i = add nsw i64 %axis.068.i, -1
  %mul.i = mul nsw i64 %26, %step.069.i
  %cmp31.i = icmp slt i64 %axis.068.i, 1
  br i1 %cmp31.i, label %for.end.i, label %for.body.i

for.end.i:
  %28 = phi ptr [ %.pre.i, %if.end29.for.end_crit_edge.i ], [ %25, %for.inc.i ]
  %conv48.i = sext i32 %23 to i64
  %cmp.i.i30 = icmp sgt i32 %23, 2
  br i1 %cmp.i.i30, label %if.end10, label %if.end.i.i32

if.end.i.i32:
  %byte_offset.i = getelementptr inbounds %struct.DLTensor, ptr %tensor.i, i64 0, i32 7
  %29 = load i64, ptr %byte_offset.i, align 8
  %add.ptr.i = getelementptr inbounds i8, ptr %16, i64 %29
  %30 = ptrtoint ptr %add.ptr.i to i64
  %cmp4.i.i31 = icmp sgt i32 %23, 0
  br i1 %cmp4.i.i31, label %cond.end.i.i34, label %if.then8

cond.end.i.i34:
  %31 = load i64, ptr %28, align 8
  %cmp5.not.i.i33 = icmp eq i32 %23, 1
  br i1 %cmp5.not.i.i33, label %if.then8, label %cond.true6.i.i36

cond.true6.i.i36:
  %arrayidx7.i.i35 = getelementptr inbounds i64, ptr %28, i64 1
  %32 = load i64, ptr %arrayidx7.i.i35, align 8
  br label %if.then8

if.then8:
  %cond19.i.i37 = phi i64 [ %31, %cond.true6.i.i36 ], [ %31, %cond.end.i.i34 ], [ 1, %if.end.i.i32 ]
  %cond10.i.i38 = phi i64 [ %32, %cond.true6.i.i36 ], [ 1, %cond.end.i.i34 ], [ 1, %if.end.i.i32 ]
  store i64 %30, ptr %view, align 8
  %.compoundliteral.sroa.2.0..sroa_idx.i.i39 = getelementptr inbounds i8, ptr %view, i64 8
  store i64 %conv48.i, ptr %.compoundliteral.sroa.2.0..sroa_idx.i.i39, align 8
  %.compoundliteral.sroa.3.0..sroa_idx.i.i40 = getelementptr inbounds i8, ptr %view, i64 16
  store i64 %cond19.i.i37, ptr %.compoundliteral.sroa.3.0..sroa_idx.i.i40, align 8
  %.compoundliteral.sroa.4.0..sroa_idx.i.i41 = getelementptr inbounds i8, ptr %view, i64 24
  store i64 %cond10.i.i38, ptr %.compoundliteral.sroa.4.0..sroa_idx.i.i41, align 8
  call void @llvm.lifetime.end.p0(i64 48, ptr nonnull %tensor.i)
  %itemsize = getelementptr inbounds %struct.Library, ptr %library, i64 0, i32 6
  %33 = load i64, ptr %itemsize, align 8
  %rem = urem i64 %30, %33
  %cmp9 = icmp eq i64 %rem, 0
  %conv = zext i1 %cmp9 to i32
  br label %return

if.end10:
  call void @llvm.lifetime.end.p0(i64 48, ptr nonnull %tensor.i)
  call void @PyErr_Clear()
  br label %if.end11

if.end11:
  %traits.i = getelementptr inbounds %struct.Library, ptr %library, i64 0, i32 7
  %34 = load ptr, ptr %traits.i, align 8
  %tobool.not.i43 = icmp eq ptr %34, null
  br i1 %tobool.not.i43, label %if.end.i47, label %land.lhs.true.i44

land.lhs.true.i44:
  %call.i.i.i = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr noundef nonnull %34, ptr noundef %array, ptr noundef null, ptr noundef null, ptr noundef null)
  %tobool.not.i.i = icmp eq ptr %call.i.i.i, null
  br i1 %tobool.not.i.i, label %has_usable_traits.exit.thread.i, label %has_usable_traits.exit.i

has_usable_traits.exit.thread.i:
  call void @Py_DecRef(ptr noundef null)
  br label %return

has_usable_traits.exit.i:
  %usable_traits.i.i = getelementptr inbounds %struct.Library, ptr %library, i64 0, i32 8
  %35 = load ptr, ptr %usable_traits.i.i, align 8
  %call2.i.i = call i32 @PyObject_RichCompareBool(ptr noundef nonnull %call.i.i.i, ptr noundef %35, i32 noundef 2)
  %cmp.i.not.i = icmp eq i32 %call2.i.i, 1
  call void @Py_DecRef(ptr noundef nonnull %call.i.i.i)
  br i1 %cmp.i.not.i, label %if.end.i47, label %return

if.end.i47:
  %address2.i = getelementptr inbounds %struct.Library, ptr %library, i64 0, i32 9
  %36 = load ptr, ptr %address2.i, align 8
  %call.i.i = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr noundef %36, ptr noundef %array, ptr noundef null, ptr noundef null, ptr noundef null)
  %tobool4.i = icmp ne ptr %call.i.i, null
  %cmp.i45 = icmp ne ptr %call.i.i, @_Py_NoneStruct
  %or.cond.i46 = and i1 %tobool4.i, %cmp.i45
  br i1 %or.cond.i46, label %cond.end.i, label %for.cond.cleanup.thread.i

cond.end.i:
  %shape6.i = getelementptr inbounds %struct.Library, ptr %library, i64 0, i32 14
  %37 = load ptr, ptr %shape6.i, align 8
  %call7.i48 = call ptr @PyObject_GetAttr(ptr noundef %array, ptr noundef %37)
  %tobool8.not.i = icmp eq ptr %call7.i48, null
  br i1 %tobool8.not.i, label %for.cond.cleanup.thread.i, label %cond.end12.i

for.cond.cleanup.thread.i:
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %extents.i)
  br label %land.end36.critedge.i

cond.end12.i:
  %call10.i = call i64 @PyTuple_Size(ptr noundef nonnull %call7.i48)
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %extents.i)
  %cmp1464.i = icmp sgt i64 %call10.i, 0
  br i1 %cmp1464.i, label %for.body.preheader.i, label %for.cond.cleanup.i

for.body.preheader.i:
  %.not.i = icmp eq i64 %call10.i, 1
  %38 = select i1 %.not.i, i64 1, i64 2
  br label %for.body.i51

for.cond.cleanup.i:
  %cmp21.i49 = icmp sgt i64 %call10.i, -1
  br i1 %cmp21.i49, label %land.rhs23.i, label %land.end36.critedge.i

for.body.i51:
  %indvars.iv.i = phi i64 [ 0, %for.body.preheader.i ], [ %indvars.iv.next.i, %for.body.i51 ]
  %call19.i = call ptr @PyTuple_GetItem(ptr noundef nonnull %call7.i48, i64 noundef %indvars.iv.i)
  %call20.i = call i64 @PyLong_AsLongLong(ptr noundef %call19.i)
  %arrayidx.i50 = getelementptr inbounds [2 x i64], ptr %extents.i, i64 0, i64 %indvars.iv.i
  store i64 %call20.i, ptr %arrayidx.i50, align 8
  %indvars.iv.next.i = add nuw nsw i64 %indvars.iv.i, 1
  %exitcond.not.i = icmp eq i64 %indvars.iv.next.i, %38
  br i1 %exitcond.not.i, label %for.cond.cleanup.i, label %for.body.i51

land.rhs23.i:
  %call24.i = call ptr @PyLong_AsVoidPtr(ptr noundef nonnull %call.i.i)
  %cmp.i57.i = icmp ugt i64 %call10.i, 2
  br i1 %cmp.i57.i, label %land.end36.critedge63.i, label %if.end.i.i52

if.end.i.i52:
  %39 = ptrtoint ptr %call24.i to i64
  %cmp4.i.not.i = icmp eq i64 %call10.i, 0
  br i1 %cmp4.i.not.i, label %cond.end9.i.i62, label %cond.end.i.i54

cond.end.i.i54:
  %40 = load i64, ptr %extents.i, align 16
  %cmp5.not.i.i53 = icmp eq i64 %call10.i, 1
  br i1 %cmp5.not.i.i53, label %cond.end9.i.i62, label %cond.true6.i.i56

cond.true6.i.i56:
  %arrayidx7.i.i55 = getelementptr inbounds i64, ptr %extents.i, i64 1
  %41 = load i64, ptr %arrayidx7.i.i55, align 8
  br label %cond.end9.i.i62

cond.end9.i.i62:
  %cond19.i.i57 = phi i64 [ %40, %cond.true6.i.i56 ], [ %40, %cond.end.i.i54 ], [ 1, %if.end.i.i52 ]
  %cond10.i.i58 = phi i64 [ %41, %cond.true6.i.i56 ], [ 1, %cond.end.i.i54 ], [ 1, %if.end.i.i52 ]
  store i64 %39, ptr %view, align 8
  %.compoundliteral.sroa.2.0..sroa_idx.i.i59 = getelementptr inbounds i8, ptr %view, i64 8
  store i64 %call10.i, ptr %.compoundliteral.sroa.2.0..sroa_idx.i.i59, align 8
  %.compoundliteral.sroa.3.0..sroa_idx.i.i60 = getelementptr inbounds i8, ptr %view, i64 16
  store i64 %cond19.i.i57, ptr %.compoundliteral.sroa.3.0..sroa_idx.i.i60, align 8
  %.compoundliteral.sroa.4.0..sroa_idx.i.i61 = getelementptr inbounds i8, ptr %view, i64 24
  store i64 %cond10.i.i58, ptr %.compoundliteral.sroa.4.0..sroa_idx.i.i61, align 8
  %cmp11.i.not.i = icmp eq ptr %call24.i, null
  call void @Py_DecRef(ptr noundef nonnull %call7.i48)
  call void @Py_DecRef(ptr noundef nonnull %call.i.i)
  br i1 %cmp11.i.not.i, label %land.end36.i, label %land.lhs.true29.i

land.lhs.true29.i:
  %call30.i = call ptr @PyErr_Occurred()
  %tobool31.not.i = icmp eq ptr %call30.i, null
  br i1 %tobool31.not.i, label %land.rhs32.i, label %land.end36.i

land.rhs32.i:
  %42 = load i64, ptr %view, align 8
  %itemsize.i = getelementptr inbounds %struct.Library, ptr %library, i64 0, i32 6
  %43 = load i64, ptr %itemsize.i, align 8
  %rem.i = urem i64 %42, %43
  %cmp34.i = icmp eq i64 %rem.i, 0
  %44 = zext i1 %cmp34.i to i32
  br label %land.end36.i

land.end36.critedge.i:
  %cond627176.i = phi ptr [ null, %for.cond.cleanup.thread.i ], [ %call7.i48, %for.cond.cleanup.i ]
  call void @Py_DecRef(ptr noundef %cond627176.i)
  call void @Py_DecRef(ptr noundef %call.i.i)
  br label %land.end36.i

land.end36.critedge63.i:
  call void @Py_DecRef(ptr noundef nonnull %call7.i48)
  call void @Py_DecRef(ptr noundef nonnull %call.i.i)
  br label %land.end36.i

land.end36.i:
  %land.ext37.i = phi i32 [ 0, %land.lhs.true29.i ], [ 0, %cond.end9.i.i62 ], [ %44, %land.rhs32.i ], [ 0, %land.end36.critedge.i ], [ 0, %land.end36.critedge63.i ]
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %extents.i)
  br label %return

return:
  %retval.0 = phi i32 [ %conv, %if.then8 ], [ 0, %entry ], [ 0, %land.lhs.true.i ], [ 0, %if.then2 ], [ %11, %cond.end9.i.i ], [ 0, %land.rhs.i ], [ %land.ext37.i, %land.end36.i ], [ 0, %has_usable_traits.exit.i ], [ 0, %has_usable_traits.exit.thread.i ]
  ret i32 %retval.0
}

declare void @llvm.lifetime.end.p0(i64 immarg, ptr nocapture)

declare void @Py_DecRef(ptr noundef) local_unnamed_addr

declare ptr @PyErr_Occurred() local_unnamed_addr

declare void @PyErr_Clear() local_unnamed_addr

declare i32 @PyObject_RichCompareBool(ptr noundef, ptr noundef, i32 noundef) local_unnamed_addr

define internal fastcc i32 @is_true(ptr noundef %object) unnamed_addr {
entry:
  %tobool.not = icmp eq ptr %object, null
  br i1 %tobool.not, label %lor.end, label %lor.rhs

lor.rhs:
  %call = tail call i32 @PyObject_IsTrue(ptr noundef nonnull %object)
  %tobool1 = icmp ne i32 %call, 0
  %0 = zext i1 %tobool1 to i32
  br label %lor.end

lor.end:
  %lor.ext = phi i32 [ 1, %entry ], [ %0, %lor.rhs ]
  tail call void @Py_DecRef(ptr noundef %object)
  ret i32 %lor.ext
}

declare ptr @PyObject_GetAttr(ptr noundef, ptr noundef) local_unnamed_addr

declare ptr @PyObject_CallMethodObjArgs(ptr noundef, ptr noundef, ...) local_unnamed_addr

declare i32 @PyObject_IsTrue(ptr noundef) local_unnamed_addr

declare i64 @PyTuple_Size(ptr noundef) local_unnamed_addr

declare i64 @PyLong_AsLongLong(ptr noundef) local_unnamed_addr

declare ptr @PyObject_CallFunctionObjArgs(ptr noundef, ...) local_unnamed_addr

declare double @PyFloat_AsDouble(ptr noundef) local_unnamed_addr

declare ptr @PyObject_CallObject(ptr noundef, ptr noundef) local_unnamed_addr

declare ptr @PyLong_FromLongLong(i64 noundef) local_unnamed_addr

declare i64 @PyThread_get_thread_ident() local_unnamed_addr

declare ptr @PyDict_GetItem(ptr noundef, ptr noundef) local_unnamed_addr

define internal fastcc ptr @as_tuple(ptr nocapture noundef readonly %given) unnamed_addr {
entry:
  %count = getelementptr inbounds %struct.Arguments, ptr %given, i64 0, i32 2
  %0 = load i32, ptr %count, align 8
  %conv = sext i32 %0 to i64
  %call = tail call ptr @PyTuple_New(i64 noundef %conv)
  %tobool.not = icmp eq ptr %call, null
  br i1 %tobool.not, label %for.cond.cleanup, label %land.rhs.lr.ph

land.rhs.lr.ph:
  %reals = getelementptr inbounds %struct.Arguments, ptr %given, i64 0, i32 1
  %1 = load i32, ptr %count, align 8
  %cmp24 = icmp sgt i32 %1, 0
  br i1 %cmp24, label %for.body, label %for.cond.cleanup

for.cond.cleanup:
  %call9 = tail call ptr @PyErr_Occurred()
  %tobool10.not = icmp eq ptr %call9, null
  br i1 %tobool10.not, label %cleanup, label %if.end

for.body:
  %indvars.iv25 = phi i64 [ %indvars.iv.next, %cond.end ], [ 0, %land.rhs.lr.ph ]
  %arrayidx = getelementptr inbounds [48 x %union.Cell], ptr %given, i64 0, i64 %indvars.iv25
  %cell.sroa.0.0.copyload = load i64, ptr %arrayidx, align 8
  %2 = load i64, ptr %reals, align 8
  %3 = shl nuw i64 1, %indvars.iv25
  %4 = and i64 %2, %3
  %tobool5.not = icmp eq i64 %4, 0
  br i1 %tobool5.not, label %cond.false, label %cond.true

cond.true:
  %5 = bitcast i64 %cell.sroa.0.0.copyload to double
  %call6 = tail call ptr @PyFloat_FromDouble(double noundef %5)
  br label %cond.end

cond.false:
  %call7 = tail call ptr @PyLong_FromLongLong(i64 noundef %cell.sroa.0.0.copyload)
  br label %cond.end

cond.end:
  %cond = phi ptr [ %call6, %cond.true ], [ %call7, %cond.false ]
  %call8 = tail call i32 @PyTuple_SetItem(ptr noundef nonnull %call, i64 noundef %indvars.iv25, ptr noundef %cond)
  %indvars.iv.next = add nuw nsw i64 %indvars.iv25, 1
  %6 = load i32, ptr %count, align 8
  %7 = sext i32 %6 to i64
  %cmp = icmp slt i64 %indvars.iv.next, %7
  br i1 %cmp, label %for.body, label %for.cond.cleanup

if.end:
  tail call void @Py_DecRef(ptr noundef %call)
  br label %cleanup

cleanup:
  %retval.0 = phi ptr [ null, %if.end ], [ %call, %for.cond.cleanup ]
  ret ptr %retval.0
}

declare void @PyErr_Fetch(ptr noundef, ptr noundef, ptr noundef) local_unnamed_addr

declare void @PyErr_Restore(ptr noundef, ptr noundef, ptr noundef) local_unnamed_addr

declare ptr @PyEval_SaveThread() local_unnamed_addr

declare void @PyEval_RestoreThread(ptr noundef) local_unnamed_addr

declare ptr @PyTuple_New(i64 noundef) local_unnamed_addr

declare i32 @PyTuple_SetItem(ptr noundef, i64 noundef, ptr noundef) local_unnamed_addr

declare ptr @PyFloat_FromDouble(double noundef) local_unnamed_addr

