; Generated from csrc/src/thread_pool.c by csrc/emit_ir.sh. Do not edit.
; sha256 8311a320af26e88b2171123ebaff24b4d4df85f8b7147dfc331272231939df18

%struct.anon = type { i64, i32, i64, %struct.sdtvm_task_group, ptr, ptr, %union.anon, i32, [36 x i8], i32, i8, %union.sem_t, [24 x i8], [1024 x %struct.Worker] }
%struct.sdtvm_task_group = type { ptr, i32 }
%union.anon = type { %struct.femode_t, [24 x i8] }
%struct.femode_t = type { i16, i16, i32 }
%union.sem_t = type { i64, [24 x i8] }
%struct.Worker = type { i8, i32, %union.sem_t, [24 x i8] }
%struct.timespec = type { i64, i64 }
%struct.sdtvm_job = type { ptr, ptr, i32, i32, double }

@pool = internal global %struct.anon zeroinitializer, align 64

define i32 @sdtvm_pool_launch(ptr noundef %task, ptr noundef %closure, i32 %ignored) {
entry:
  %thread.i = alloca i64, align 8
  %time.i50 = alloca %struct.timespec, align 8
  %time.i8.i = alloca %struct.timespec, align 8
  %time.i.i = alloca %struct.timespec, align 8
  %time.i43 = alloca %struct.timespec, align 8
  %time.i = alloca %struct.timespec, align 8
  %.compoundliteral = alloca %struct.sdtvm_task_group, align 8
  %atomic-load = load atomic i64, ptr @pool seq_cst, align 64
  %call = tail call i64 @pthread_self()
  %cmp.not = icmp eq i64 %atomic-load, %call
  br i1 %cmp.not, label %if.end, label %if.then

if.then:
  store ptr null, ptr %.compoundliteral, align 8
  %tasks = getelementptr inbounds %struct.sdtvm_task_group, ptr %.compoundliteral, i64 0, i32 1
  store i32 1, ptr %tasks, align 8
  %call1 = call i32 %task(i32 noundef 0, ptr noundef nonnull %.compoundliteral, ptr noundef %closure)
  br label %return

if.end:
  %0 = load i32, ptr getelementptr inbounds (%struct.anon, ptr @pool, i64 0, i32 3, i32 1), align 32
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %time.i)
  %call.i = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %time.i)
  %1 = load i64, ptr %time.i, align 8
  %mul.i = mul nsw i64 %1, 1000000000
  %tv_nsec.i = getelementptr inbounds %struct.timespec, ptr %time.i, i64 0, i32 1
  %2 = load i64, ptr %tv_nsec.i, align 8
  %add.i = add nsw i64 %mul.i, %2
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %time.i)
  store ptr %task, ptr getelementptr inbounds (%struct.anon, ptr @pool, i64 0, i32 4), align 8
  store ptr %closure, ptr getelementptr inbounds (%struct.anon, ptr @pool, i64 0, i32 5), align 16
  %call4 = call i32 @fegetmode(ptr noundef nonnull getelementptr inbounds (%struct.anon, ptr @pool, i64 0, i32 6))
  store atomic i32 %0, ptr getelementptr inbounds (%struct.anon, ptr @pool, i64 0, i32 7) seq_cst, align 8
  %sub = add nsw i32 %0, -1
  store atomic i32 %sub, ptr getelementptr inbounds (%struct.anon, ptr @pool, i64 0, i32 9) seq_cst, align 64
  %cmp560 = icmp sgt i32 %0, 1
  br i1 %cmp560, label %for.body.preheader, label %for.cond.cleanup

for.body.preheader:
  %wide.trip.count = zext i32 %0 to i64
  br label %for.body

for.cond.cleanup:
  fence seq_cst
  %3 = load i64, ptr getelementptr inbounds (%struct.anon, ptr @pool, i64 0, i32 2), align 16
  %sub6 = sub nsw i64 %add.i, %3
  %cmp7 = icmp slt i64 %sub6, 1000000
  %4 = load i32, ptr getelementptr inbounds (%struct.anon, ptr @pool, i64 0, i32 1), align 8
  %cond.i = call i32 @llvm.smin.i32(i32 %0, i32 %4)
  %cond = select i1 %cmp7, i32 %0, i32 %cond.i
  %cmp1162 = icmp sgt i32 %cond, 1
  br i1 %cmp1162, label %for.body14.preheader, label %for.cond.cleanup13

for.body:
  %indvars.iv = phi i64 [ 1, %for.body.preheader ], [ %indvars.iv.next, %for.body ]
  %arrayidx = getelementptr inbounds %struct.anon, ptr @pool, i64 0, i32 13, i64 %indvars.iv
  store atomic i8 1, ptr %arrayidx release, align 64
  %indvars.iv.next = add nuw nsw i64 %indvars.iv, 1
  %exitcond.not = icmp eq i64 %indvars.iv.next, %wide.trip.count
  br i1 %exitcond.not, label %for.cond.cleanup, label %for.body

for.body14.preheader:
  %wide.trip.count69 = zext i32 %cond to i64
  br label %for.body14

for.cond.cleanup13:
  %call20 = call i32 %task(i32 noundef 0, ptr noundef nonnull getelementptr inbounds (%struct.anon, ptr @pool, i64 0, i32 3), ptr noundef %closure)
  call fastcc void @take_the_rest()
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %time.i43)
  %call.i44 = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %time.i43)
  %5 = load i64, ptr %time.i43, align 8
  %tv_nsec.i46 = getelementptr inbounds %struct.timespec, ptr %time.i43, i64 0, i32 1
  %6 = load i64, ptr %tv_nsec.i46, align 8
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %time.i43)
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %time.i.i)
  %call.i.i = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %time.i.i)
  %7 = load i64, ptr %time.i.i, align 8
  %tv_nsec.i.i = getelementptr inbounds %struct.timespec, ptr %time.i.i, i64 0, i32 1
  %8 = load i64, ptr %tv_nsec.i.i, align 8
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %time.i.i)
  %reass.add = add i64 %7, %5
  %reass.mul = mul i64 %reass.add, 1000000000
  %add = sub i64 50000, %add.i
  %sub22 = add i64 %add, %6
  %add.i.i = add i64 %sub22, %8
  %add.i48 = add i64 %add.i.i, %reass.mul
  %tv_nsec.i11.i = getelementptr inbounds %struct.timespec, ptr %time.i8.i, i64 0, i32 1
  br label %for.cond.i

for.cond.i:
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %time.i8.i)
  %call.i9.i = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %time.i8.i)
  %9 = load i64, ptr %time.i8.i, align 8
  %mul.i10.i = mul nsw i64 %9, 1000000000
  %10 = load i64, ptr %tv_nsec.i11.i, align 8
  %add.i12.i = add nsw i64 %mul.i10.i, %10
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %time.i8.i)
  %cmp.i49 = icmp slt i64 %add.i12.i, %add.i48
  br i1 %cmp.i49, label %for.body.i, label %for.end.i

for.body.i:
  %atomic-load.i = load atomic i32, ptr getelementptr inbounds (%struct.anon, ptr @pool, i64 0, i32 9) seq_cst, align 64
  %tobool.not.i = icmp eq i32 %atomic-load.i, 0
  br i1 %tobool.not.i, label %await_tasks.exit, label %for.cond.i

for.end.i:
  %call2.i = call i32 @sem_init(ptr noundef nonnull getelementptr inbounds (%struct.anon, ptr @pool, i64 0, i32 11), i32 noundef 0, i32 noundef 0)
  %11 = atomicrmw or ptr getelementptr inbounds (%struct.anon, ptr @pool, i64 0, i32 9), i32 1073741824 seq_cst, align 4
  %tobool3.not.i = icmp eq i32 %11, 0
  br i1 %tobool3.not.i, label %await_tasks.exit, label %while.cond.i

while.cond.i:
  %call5.i = call i32 @sem_wait(ptr noundef nonnull getelementptr inbounds (%struct.anon, ptr @pool, i64 0, i32 11))
  %tobool6.not.i = icmp eq i32 %call5.i, 0
  br i1 %tobool6.not.i, label %await_tasks.exit, label %while.cond.i

await_tasks.exit:
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %time.i50)
  %call.i51 = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %time.i50)
  %12 = load i64, ptr %time.i50, align 8
  %mul.i52 = mul nsw i64 %12, 1000000000
  %tv_nsec.i53 = getelementptr inbounds %struct.timespec, ptr %time.i50, i64 0, i32 1
  %13 = load i64, ptr %tv_nsec.i53, align 8
  %add.i54 = add nsw i64 %mul.i52, %13
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %time.i50)
  store i64 %add.i54, ptr getelementptr inbounds (%struct.anon, ptr @pool, i64 0, i32 2), align 16
  %14 = atomicrmw xchg ptr getelementptr inbounds (%struct.anon, ptr @pool, i64 0, i32 10), i8 0 seq_cst, align 1
  %15 = and i8 %14, 1
  %tobool.not = icmp eq i8 %15, 0
  %cond29 = select i1 %tobool.not, i32 %call20, i32 -1
  br label %return

for.body14:
  %indvars.iv66 = phi i64 [ 1, %for.body14.preheader ], [ %indvars.iv.next67, %rouse.exit ]
  %arrayidx16 = getelementptr inbounds %struct.anon, ptr @pool, i64 0, i32 13, i64 %indvars.iv66
  %state.i = getelementptr inbounds %struct.anon, ptr @pool, i64 0, i32 13, i64 %indvars.iv66, i32 1
  %atomic-load.i55 = load atomic i32, ptr %state.i seq_cst, align 4
  %cmp.i56 = icmp eq i32 %atomic-load.i55, 2
  br i1 %cmp.i56, label %rouse.exit, label %if.end.i

if.end.i:
  %16 = atomicrmw xchg ptr %state.i, i32 2 seq_cst, align 4
  switch i32 %16, label %rouse.exit [
    i32 1, label %if.then4.i
    i32 0, label %if.end8.i
  ]

if.then4.i:
  %alarm.i = getelementptr inbounds %struct.anon, ptr @pool, i64 0, i32 13, i64 %indvars.iv66, i32 2
  %call.i57 = call i32 @sem_post(ptr noundef nonnull %alarm.i)
  br label %rouse.exit

if.end8.i:
  call void @llvm.lifetime.start.p0(i64 8, ptr nonnull %thread.i)
  %alarm9.i = getelementptr inbounds %struct.anon, ptr @pool, i64 0, i32 13, i64 %indvars.iv66, i32 2
  %call10.i = call i32 @sem_init(ptr noundef nonnull %alarm9.i, i32 noundef 0, i32 noundef 0)
  %call11.i = call i32 @pthread_create(ptr noundef nonnull %thread.i, ptr noundef null, ptr noundef nonnull @work, ptr noundef nonnull %arrayidx16)
  %tobool.not.i58 = icmp eq i32 %call11.i, 0
  br i1 %tobool.not.i58, label %if.else.i, label %if.then12.i

if.then12.i:
  store atomic i32 0, ptr %state.i seq_cst, align 4
  br label %if.end15.i

if.else.i:
  %17 = load i64, ptr %thread.i, align 8
  %call14.i = call i32 @pthread_detach(i64 noundef %17)
  br label %if.end15.i

if.end15.i:
  call void @llvm.lifetime.end.p0(i64 8, ptr nonnull %thread.i)
  br label %rouse.exit

rouse.exit:
  %indvars.iv.next67 = add nuw nsw i64 %indvars.iv66, 1
  %exitcond70.not = icmp eq i64 %indvars.iv.next67, %wide.trip.count69
  br i1 %exitcond70.not, label %for.cond.cleanup13, label %for.body14

return:
  %retval.0 = phi i32 [ %call1, %if.then ], [ %cond29, %await_tasks.exit ]
  ret i32 %retval.0
}

declare i64 @pthread_self() local_unnamed_addr

declare void @llvm.lifetime.start.p0(i64 immarg, ptr nocapture)

declare i32 @fegetmode(ptr noundef) local_unnamed_addr

declare void @llvm.lifetime.end.p0(i64 immarg, ptr nocapture)

define internal fastcc void @take_the_rest() unnamed_addr {
entry:
  %atomic-load = load atomic i32, ptr getelementptr inbounds (%struct.anon, ptr @pool, i64 0, i32 7) seq_cst, align 8
  %cmp5 = icmp sgt i32 %atomic-load, 1
  br i1 %cmp5, label %land.rhs.preheader, label %for.cond.cleanup

land.rhs.preheader:
  %0 = zext i32 %atomic-load to i64
  br label %land.rhs

land.rhs:
  %indvars.iv = phi i64 [ %0, %land.rhs.preheader ], [ %indvars.iv.next, %for.body ]
  %atomic-load1 = load atomic i32, ptr getelementptr inbounds (%struct.anon, ptr @pool, i64 0, i32 9) seq_cst, align 64
  %tobool.not = icmp eq i32 %atomic-load1, 0
  br i1 %tobool.not, label %for.cond.cleanup, label %for.body

for.cond.cleanup:
  ret void

for.body:
  %indvars.iv.next = add nsw i64 %indvars.iv, -1
  %idxprom = and i64 %indvars.iv.next, 4294967295
  %arrayidx = getelementptr inbounds %struct.anon, ptr @pool, i64 0, i32 13, i64 %idxprom
  tail call fastcc void @take(ptr noundef nonnull %arrayidx)
  %cmp = icmp sgt i64 %indvars.iv, 2
  br i1 %cmp, label %land.rhs, label %for.cond.cleanup
}

define i32 @sdtvm_pool_run(ptr nocapture noundef readonly %job, ptr noundef %arguments) {
entry:
  %result = alloca [2 x i64], align 16
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %result)
  call void @llvm.memset.p0.i64(ptr noundef nonnull align 16 dereferenceable(16) %result, i8 0, i64 16, i1 false)
  %threads = getelementptr inbounds %struct.sdtvm_job, ptr %job, i64 0, i32 3
  %0 = load i32, ptr %threads, align 4
  %cond.i = tail call i32 @llvm.smin.i32(i32 %0, i32 1024)
  %traffic = getelementptr inbounds %struct.sdtvm_job, ptr %job, i64 0, i32 4
  %1 = load double, ptr %traffic, align 8
  %div = fmul double %1, 0x3EF0000000000000
  %conv.i35 = sitofp i32 %cond.i to double
  %cmp.i36 = fcmp ogt double %div, %conv.i35
  %conv2.i = fptosi double %div to i32
  %cond.i37 = select i1 %cmp.i36, i32 %cond.i, i32 %conv2.i
  %cmp = icmp slt i32 %cond.i37, 2
  %cmp3 = fcmp olt double %1, 3.932160e+05
  %or.cond = select i1 %cmp, i1 true, i1 %cmp3
  br i1 %or.cond, label %if.then, label %lor.lhs.false4

lor.lhs.false4:
  %call5 = tail call i64 @pthread_self()
  %2 = cmpxchg ptr @pool, i64 0, i64 %call5 seq_cst seq_cst, align 8
  %3 = extractvalue { i64, i1 } %2, 1
  br i1 %3, label %if.end, label %if.then

if.then:
  %4 = load ptr, ptr %job, align 8
  %self = getelementptr inbounds %struct.sdtvm_job, ptr %job, i64 0, i32 1
  %5 = load ptr, ptr %self, align 8
  %count = getelementptr inbounds %struct.sdtvm_job, ptr %job, i64 0, i32 2
  %6 = load i32, ptr %count, align 8
  %call6 = call i32 %4(ptr noundef %5, ptr noundef %arguments, i32 noundef %6, ptr noundef nonnull %result)
  br label %cleanup

if.end:
  %7 = load i32, ptr %threads, align 4
  %add.i = add i32 %7, -1
  %sub.i = add i32 %add.i, %cond.i37
  %div.i = sdiv i32 %sub.i, %cond.i37
  %sub.i39 = add i32 %add.i, %div.i
  %div.i40 = sdiv i32 %sub.i39, %div.i
  store i32 %div.i40, ptr getelementptr inbounds (%struct.anon, ptr @pool, i64 0, i32 3, i32 1), align 32
  %8 = load double, ptr %traffic, align 8
  %div12 = fdiv double %8, 0x4138000000000000
  %conv.i41 = sitofp i32 %cond.i37 to double
  %cmp.i42 = fcmp ogt double %div12, %conv.i41
  %conv2.i43 = fptosi double %div12 to i32
  %cond.i44 = select i1 %cmp.i42, i32 %cond.i37, i32 %conv2.i43
  store i32 %cond.i44, ptr getelementptr inbounds (%struct.anon, ptr @pool, i64 0, i32 1), align 8
  %9 = load ptr, ptr %job, align 8
  %self15 = getelementptr inbounds %struct.sdtvm_job, ptr %job, i64 0, i32 1
  %10 = load ptr, ptr %self15, align 8
  %count16 = getelementptr inbounds %struct.sdtvm_job, ptr %job, i64 0, i32 2
  %11 = load i32, ptr %count16, align 8
  %call18 = call i32 %9(ptr noundef %10, ptr noundef %arguments, i32 noundef %11, ptr noundef nonnull %result)
  store atomic i64 0, ptr @pool seq_cst, align 64
  br label %cleanup

cleanup:
  %retval.0 = phi i32 [ %call6, %if.then ], [ %call18, %if.end ]
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %result)
  ret i32 %retval.0
}

declare void @llvm.memset.p0.i64(ptr nocapture writeonly, i8, i64, i1 immarg)

define void @sdtvm_pool_close() {
entry:
  store atomic i64 1, ptr @pool seq_cst, align 64
  ret void
}

define i32 @__tvm_ffi_pool_functions(ptr nocapture noundef readnone %self, ptr nocapture noundef readonly %argument, i32 noundef %count, ptr nocapture noundef readnone %result) local_unnamed_addr {
entry:
  %arrayidx = getelementptr inbounds ptr, ptr %argument, i64 1
  %0 = load ptr, ptr %arrayidx, align 8
  store ptr @sdtvm_pool_run, ptr %0, align 8
  %arrayidx2 = getelementptr inbounds ptr, ptr %0, i64 1
  store ptr @sdtvm_pool_launch, ptr %arrayidx2, align 8
  %arrayidx3 = getelementptr inbounds ptr, ptr %0, i64 2
  store ptr @sdtvm_pool_close, ptr %arrayidx3, align 8
  ret i32 0
}

declare i32 @clock_gettime(i32 noundef, ptr noundef) local_unnamed_addr

declare i32 @sem_post(ptr noundef) local_unnamed_addr

declare i32 @sem_init(ptr noundef, i32 noundef, i32 noundef) local_unnamed_addr

declare i32 @pthread_create(ptr noundef, ptr noundef, ptr noundef, ptr noundef) local_unnamed_addr

define internal noalias ptr @work(ptr noundef %worker) {
entry:
  %end.i = alloca %struct.timespec, align 8
  %time.i3.i = alloca %struct.timespec, align 8
  %time.i.i = alloca %struct.timespec, align 8
  %tv_nsec.i.i = getelementptr inbounds %struct.timespec, ptr %time.i.i, i64 0, i32 1
  %tv_nsec.i6.i = getelementptr inbounds %struct.timespec, ptr %time.i3.i, i64 0, i32 1
  %tv_nsec.i = getelementptr inbounds %struct.timespec, ptr %end.i, i64 0, i32 1
  %state.i = getelementptr inbounds %struct.Worker, ptr %worker, i64 0, i32 1
  %alarm.i = getelementptr inbounds %struct.Worker, ptr %worker, i64 0, i32 2
  br label %while.cond

while.cond:
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %time.i.i)
  %call.i.i = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %time.i.i)
  %0 = load i64, ptr %time.i.i, align 8
  %mul.i.i = mul nsw i64 %0, 1000000000
  %1 = load i64, ptr %tv_nsec.i.i, align 8
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %time.i.i)
  %add.i.i = add i64 %1, 1000000
  %add.i = add i64 %add.i.i, %mul.i.i
  %atomic-load8.i = load atomic i8, ptr %worker seq_cst, align 1
  %2 = and i8 %atomic-load8.i, 1
  %tobool.not9.not.i = icmp eq i8 %2, 0
  br i1 %tobool.not9.not.i, label %for.body.i, label %while.body

for.body.i:
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %time.i3.i)
  %call.i4.i = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %time.i3.i)
  %3 = load i64, ptr %time.i3.i, align 8
  %mul.i5.i = mul nsw i64 %3, 1000000000
  %4 = load i64, ptr %tv_nsec.i6.i, align 8
  %add.i7.i = add nsw i64 %mul.i5.i, %4
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %time.i3.i)
  %cmp.not.i = icmp sgt i64 %add.i7.i, %add.i
  br i1 %cmp.not.i, label %do.cond, label %for.inc.i

for.inc.i:
  %call2.i = call i32 @sched_yield()
  %atomic-load.i = load atomic i8, ptr %worker seq_cst, align 1
  %5 = and i8 %atomic-load.i, 1
  %tobool.not.not.i = icmp eq i8 %5, 0
  br i1 %tobool.not.not.i, label %for.body.i, label %while.body

while.body:
  call fastcc void @take(ptr noundef nonnull %worker)
  call fastcc void @take_the_rest()
  br label %while.cond.backedge

while.cond.backedge:
  br label %while.cond

do.cond:
  call void @llvm.lifetime.start.p0(i64 16, ptr nonnull %end.i)
  %call.i = call i32 @clock_gettime(i32 noundef 0, ptr noundef nonnull %end.i)
  %6 = load i64, ptr %tv_nsec.i, align 8
  %add.i4 = add nsw i64 %6, 100000000
  %div.i = sdiv i64 %add.i4, 1000000000
  %7 = load i64, ptr %end.i, align 8
  %add1.i = add nsw i64 %div.i, %7
  store i64 %add1.i, ptr %end.i, align 8
  %rem.i = srem i64 %add.i4, 1000000000
  store i64 %rem.i, ptr %tv_nsec.i, align 8
  store atomic i32 1, ptr %state.i seq_cst, align 4
  %atomic-load.i5 = load atomic i8, ptr %worker seq_cst, align 1
  %8 = and i8 %atomic-load.i5, 1
  %tobool.not.i = icmp eq i8 %8, 0
  br i1 %tobool.not.i, label %land.lhs.true.i, label %sleeps_until_roused.exit

land.lhs.true.i:
  %call5.i = call i32 @sem_timedwait(ptr noundef nonnull %alarm.i, ptr noundef nonnull %end.i)
  %tobool6.not.i = icmp eq i32 %call5.i, 0
  br i1 %tobool6.not.i, label %sleeps_until_roused.exit, label %land.lhs.true7.i

land.lhs.true7.i:
  %9 = cmpxchg ptr %state.i, i32 1, i32 0 seq_cst seq_cst, align 4
  %10 = extractvalue { i32, i1 } %9, 1
  br i1 %10, label %do.end, label %sleeps_until_roused.exit

sleeps_until_roused.exit:
  store atomic i32 2, ptr %state.i seq_cst, align 4
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %end.i)
  br label %while.cond.backedge

do.end:
  call void @llvm.lifetime.end.p0(i64 16, ptr nonnull %end.i)
  ret ptr null
}

declare i32 @pthread_detach(i64 noundef) local_unnamed_addr

define internal fastcc void @take(ptr noundef %worker) unnamed_addr {
entry:
  %atomic-load = load atomic i8, ptr %worker seq_cst, align 1
  %0 = and i8 %atomic-load, 1
  %tobool.not = icmp eq i8 %0, 0
  br i1 %tobool.not, label %if.end10, label %lor.lhs.false

lor.lhs.false:
  %1 = atomicrmw xchg ptr %worker, i8 0 seq_cst, align 1
  %2 = and i8 %1, 1
  %tobool2.not = icmp eq i8 %2, 0
  br i1 %tobool2.not, label %if.end10, label %if.end

if.end:
  %call = tail call i32 @fesetmode(ptr noundef nonnull getelementptr inbounds (%struct.anon, ptr @pool, i64 0, i32 6))
  %3 = load ptr, ptr getelementptr inbounds (%struct.anon, ptr @pool, i64 0, i32 4), align 8
  %sub.ptr.lhs.cast = ptrtoint ptr %worker to i64
  %sub.ptr.sub = sub i64 %sub.ptr.lhs.cast, ptrtoint (ptr getelementptr inbounds (%struct.anon, ptr @pool, i64 0, i32 13) to i64)
  %4 = lshr exact i64 %sub.ptr.sub, 6
  %conv = trunc i64 %4 to i32
  %5 = load ptr, ptr getelementptr inbounds (%struct.anon, ptr @pool, i64 0, i32 5), align 16
  %call3 = tail call i32 %3(i32 noundef %conv, ptr noundef nonnull getelementptr inbounds (%struct.anon, ptr @pool, i64 0, i32 3), ptr noundef %5)
  %tobool4.not = icmp eq i32 %call3, 0
  br i1 %tobool4.not, label %if.end6, label %if.then5

if.then5:
  store atomic i8 1, ptr getelementptr inbounds (%struct.anon, ptr @pool, i64 0, i32 10) seq_cst, align 4
  br label %if.end6

if.end6:
  %6 = atomicrmw sub ptr getelementptr inbounds (%struct.anon, ptr @pool, i64 0, i32 9), i32 1 seq_cst, align 4
  %cmp = icmp eq i32 %6, 1073741825
  br i1 %cmp, label %if.then8, label %if.end10

if.then8:
  %call9 = tail call i32 @sem_post(ptr noundef nonnull getelementptr inbounds (%struct.anon, ptr @pool, i64 0, i32 11))
  br label %if.end10

if.end10:
  ret void
}

declare i32 @sched_yield() local_unnamed_addr

declare i32 @fesetmode(ptr noundef) local_unnamed_addr

declare i32 @sem_timedwait(ptr noundef, ptr noundef) local_unnamed_addr

declare i32 @sem_wait(ptr noundef) local_unnamed_addr

declare i32 @llvm.smin.i32(i32, i32)

