// A kernel's call from Python, for operands that can be used where they lie: the checks and the launch.
//
// It never refuses. For a call that fits none of its routes it returns None, and Python then takes over.
// sdtvm/runtime/native_call.py mirrors these structures. Only stable interfaces are used, so that one
// translation serves every version of Python, NumPy and torch.
#include <stddef.h>
#include <stdint.h>

// ---- Python's stable ABI ----

typedef struct Object {
  ptrdiff_t references;
  struct Object* type;
} Object;

typedef struct {
  const char* name;
  Object* (*function)(Object* self, Object* const* arguments, ptrdiff_t count);
  int flags;
  const char* doc;
} Method;

enum { kFastCall = 0x80, kEqual = 2 };

extern Object _Py_NoneStruct;
void Py_IncRef(Object*), Py_DecRef(Object*), PyErr_Clear(void), PyEval_RestoreThread(void*);
void *PyEval_SaveThread(void), *PyLong_AsVoidPtr(Object*);
Object *PyErr_Occurred(void), *PyTuple_New(ptrdiff_t), *PyLong_FromLongLong(long long);
Object *PyFloat_FromDouble(double), *PyList_GetItem(Object*, ptrdiff_t), *PyTuple_GetItem(Object*, ptrdiff_t);
Object *PyObject_GetAttr(Object*, Object*), *PyObject_CallObject(Object*, Object*);
Object *PyObject_CallFunctionObjArgs(Object*, ...), *PyObject_CallMethodObjArgs(Object*, Object*, ...);
Object* PyDict_GetItem(Object*, Object*);
void PyErr_Fetch(Object**, Object**, Object**), PyErr_Restore(Object*, Object*, Object*);
int PyTuple_SetItem(Object*, ptrdiff_t, Object*), PyObject_IsTrue(Object*);
int PyObject_RichCompareBool(Object*, Object*, int);
ptrdiff_t PyList_Size(Object*), PyTuple_Size(Object*);
long long PyLong_AsLongLong(Object*);
double PyFloat_AsDouble(Object*);
unsigned long PyThread_get_thread_ident(void);

// ---- NumPy's and DLPack's ----

typedef struct {
  Object head;
  char* data;
  int rank;
  int64_t *shape, *strides;
  Object *base, *dtype;
  int flags;
} NumPyArray;

enum { kContiguous = 0x1, kAligned = 0x100, kWritable = 0x400 };

typedef struct {
  char* data;
  int32_t device_type, device_id, rank;
  uint32_t dtype;
  int64_t *shape, *strides;
  uint64_t byte_offset;
} DLTensor;

// ---- Routes ----

enum { kMaxParameters = 16, kMaxArguments = 3 * kMaxParameters, kMaxCells = 256 };
enum Role { kInput, kOutput, kBroadcast, kScalar };

typedef struct {
  int64_t role, rank, shape[2], bytes, strides[2];
} Parameter;

// A launch with all but its first arguments settled. A CPU's cell is a TVMFFIAny, and a GPU's a number.
typedef struct {
  const uint64_t* cells;
  int64_t count;
  const char* codes;  // of the open arguments, as in Python's struct module
  int (*run)(const void* job, const void* cells);
  int (*launch)(const void* config, void* function, void** arguments, void** extra);
  int (*find_context)(void** context);
  int (*find_capture)(void* stream, int* status);
  const void* job;  // or a GPU's config
  void *function, *context;
  Object* fail;  // raises the error of a CPU's run
} Direct;

typedef struct {
  const Direct* direct;  // or null
  Object* by_python;     // the same launch, which also enters the context, makes room and names an error
  int64_t count, passes[kMaxArguments];
} Step;

// An entry point's launches on one queue, for one alignment.
typedef struct {
  const Step* steps;
  int64_t count;
  int64_t has_scratch;        // which a graph must not share with the stream that it is captured on
  Object *acquire, *release;  // of the queue's lock, if there are several steps
} Sequence;

// How one library's arrays are looked at: in place, through DLPack's exchange, or by asking `address`.
typedef struct {
  Object *type, *numpy_dtype;
  int (*to_tensor)(Object*, DLTensor*);
  int64_t device_type, device_id, dtype, itemsize;
  Object *traits, *usable_traits;  // what `address` does not check, and what that must give
  Object *address, *empty, *stream, *stream_handle, *note_written;
  Object *shape, *requires_grad, *is_neg;  // the names of these attributes
} Library;

// For one library and one set of shapes.
typedef struct {
  const Library *library, *results;  // the latter for the output, and the arrays broadcast to it
  Object *output_shape, *run;
  Object* sequences;                   // their addresses by key, to which `run` adds
  uint64_t alignment, aligned_places;  // as in an Entry, with a bit for each place
  Parameter parameters[kMaxParameters];
} Route;

typedef struct {
  uint64_t address;
  int64_t rank, shape[2];
} View;

typedef union {
  uint64_t integer;
  double real;
  float single;
} Cell;

typedef struct {
  Cell cells[kMaxArguments];
  uint64_t reals;  // a bit for each cell
  int count;
} Arguments;

static Object* const kNone = &_Py_NoneStruct;

// With up to three arguments, which end at the first null.
static Object* call(Object* function, Object* first, Object* second, Object* third) {
  return PyObject_CallFunctionObjArgs(function, first, second, third, (Object*)0);
}

// It takes over the reference. An error counts as true.
static int is_true(Object* object) {
  int truth = !object || PyObject_IsTrue(object);
  Py_DecRef(object);
  return truth;
}

static int set_view(View* view, const char* address, int64_t rank, const int64_t* shape) {
  if (rank > 2) return 0;
  *view = (View){(uint64_t)address, rank, {rank > 0 ? shape[0] : 1, rank > 1 ? shape[1] : 1}};
  return address != 0;
}

static int view_numpy(const Library* library, NumPyArray* array, View* view) {
  const int needed = kContiguous | kAligned | kWritable;
  return (array->flags & needed) == needed &&
         PyObject_RichCompareBool(array->dtype, library->numpy_dtype, kEqual) == 1 &&
         set_view(view, array->data, array->rank, array->shape);
}

static int view_torch(const Library* library, Object* array, View* view) {
  DLTensor tensor;
  if (is_true(PyObject_GetAttr(array, library->requires_grad))) return 0;
  if (is_true(PyObject_CallMethodObjArgs(array, library->is_neg, (Object*)0))) return 0;
  if (library->to_tensor(array, &tensor) || !tensor.data) return 0;
  if (tensor.dtype != library->dtype || tensor.device_type != library->device_type) return 0;
  if (library->device_id >= 0 && tensor.device_id != library->device_id) return 0;
  for (int64_t axis = tensor.rank - 1, step = 1; axis >= 0 && tensor.strides; step *= tensor.shape[axis--]) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != step) return 0;
  }
  return set_view(view, tensor.data + tensor.byte_offset, tensor.rank, tensor.shape);
}

static int has_usable_traits(const Library* library, Object* array) {
  Object* traits = call(library->traits, array, 0, 0);
  int is_usable = traits && PyObject_RichCompareBool(traits, library->usable_traits, kEqual) == 1;
  Py_DecRef(traits);
  return is_usable;
}

static int view_by_asking(const Library* library, Object* array, View* view) {
  if (library->traits && !has_usable_traits(library, array)) return 0;
  Object* address = call(library->address, array, 0, 0);
  Object* shape = address && address != kNone ? PyObject_GetAttr(array, library->shape) : 0;
  int64_t rank = shape ? PyTuple_Size(shape) : -1, extents[2];
  for (int axis = 0; axis < rank && axis < 2; ++axis) {
    extents[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
  }
  int is_usable = rank >= 0 && set_view(view, PyLong_AsVoidPtr(address), rank, extents);
  Py_DecRef(shape), Py_DecRef(address);
  return is_usable && !PyErr_Occurred() && view->address % library->itemsize == 0;
}

// An error of torch's is cleared, since Python will meet its cause again and name it. One that `address`
// raises stays, since it may be Ctrl-C.
static int look_at(const Library* library, Object* array, View* view) {
  if (array->type != library->type) return 0;
  if (library->numpy_dtype) return view_numpy(library, (NumPyArray*)array, view);
  if (library->to_tensor) {
    if (view_torch(library, array, view)) return view->address % library->itemsize == 0;
    PyErr_Clear();
  }
  return view_by_asking(library, array, view);
}

static int has_shape(const View* view, const Parameter* parameter) {
  return view->rank == parameter->rank && view->shape[0] == parameter->shape[0] &&
         view->shape[1] == parameter->shape[1];
}

static int is_read(const Parameter* parameter) {
  return parameter->role == kInput || parameter->role == kBroadcast;
}

// Returns 1 if it has launched, 0 if Python must, and -1 after an error.
static int launch_directly(const Direct* direct, const Arguments* given) {
  Cell cells[2 * kMaxCells];
  void* pointers[kMaxCells];
  int width = direct->run ? 2 : 1;
  for (int i = 0; i < width * direct->count; ++i) cells[i].integer = direct->cells[i];
  for (int i = 0; i < given->count; ++i) {
    Cell* cell = &cells[width * i + width - 1];
    *cell = given->cells[i];
    if (direct->codes[i] == 'f') cell->single = given->cells[i].real;
  }
  if (!direct->run) {
    void* context = 0;
    if (direct->find_context(&context) || context != direct->context) return 0;
    for (int i = 0; i < direct->count; ++i) pointers[i] = &cells[i];
  }
  void* thread = PyEval_SaveThread();
  int status = direct->run ? direct->run(direct->job, cells)
                           : direct->launch(direct->job, direct->function, pointers, 0);
  PyEval_RestoreThread(thread);
  // A GPU's launch that failed has done nothing, so Python can try it again.
  if (!status || !direct->run) return !status;
  Py_DecRef(PyObject_CallObject(direct->fail, 0));
  return -1;
}

// Null after an error.
static Object* as_tuple(const Arguments* given) {
  Object* tuple = PyTuple_New(given->count);
  for (int i = 0; tuple && i < given->count; ++i) {
    Cell cell = given->cells[i];
    int is_real = given->reals >> i & 1;
    PyTuple_SetItem(tuple, i, is_real ? PyFloat_FromDouble(cell.real) : PyLong_FromLongLong(cell.integer));
  }
  if (!PyErr_Occurred()) return tuple;
  Py_DecRef(tuple);
  return 0;
}

// It takes over the reference.
static int has_succeeded(Object* result) {
  Py_DecRef(result);
  return result != 0;
}

static int take_step(const Step* step, const Arguments* given) {
  Arguments passed;
  passed.reals = 0, passed.count = step->count;
  for (int i = 0; i < step->count; ++i) {
    passed.cells[i] = given->cells[step->passes[i]];
    passed.reals |= (given->reals >> step->passes[i] & 1) << i;
  }
  int outcome = step->direct ? launch_directly(step->direct, &passed) : 0;
  if (outcome) return outcome > 0;
  Object* arguments = as_tuple(&passed);
  int is_done = arguments && has_succeeded(PyObject_CallObject(step->by_python, arguments));
  Py_DecRef(arguments);
  return is_done;
}

static int run_sequence(const Sequence* sequence, const Arguments* given) {
  if (sequence->acquire && !has_succeeded(PyObject_CallObject(sequence->acquire, 0))) return 0;
  int is_done = 1;
  for (int i = 0; is_done && i < sequence->count; ++i) is_done = take_step(&sequence->steps[i], given);
  if (sequence->release) {
    Object *kind, *error, *traceback;
    PyErr_Fetch(&kind, &error, &traceback);
    Py_DecRef(PyObject_CallObject(sequence->release, 0));
    PyErr_Restore(kind, error, traceback);
  }
  return is_done;
}

static int is_captured(const Sequence* sequence, Object* stream) {
  const Direct* first = sequence->steps[0].direct;
  int status = 0;
  return !first || first->find_capture(PyLong_AsVoidPtr(stream), &status) || status;
}

static Object* current_stream(const Library* library) {
  Object* stream = library->stream ? PyObject_CallObject(library->stream, 0) : PyLong_FromLongLong(0);
  if (!stream || !library->stream_handle) return stream;
  Object* handle = call(library->stream_handle, stream, 0, 0);
  Py_DecRef(stream);
  return handle;
}

static int launch_on(const Route* route, const Arguments* given, int is_aligned, Object* stream) {
  // A CPU's queue is a thread.
  uint64_t queue = route->library->stream ? (uint64_t)PyLong_AsVoidPtr(stream) : PyThread_get_thread_ident();
  Object* key = PyLong_FromLongLong(queue << 1 | is_aligned);
  if (!key) return 0;
  Object* known = PyDict_GetItem(route->sequences, key);
  const Sequence* sequence = known ? PyLong_AsVoidPtr(known) : 0;
  int is_done;
  if (sequence && !(sequence->has_scratch && PyObject_IsTrue(stream) && is_captured(sequence, stream))) {
    is_done = run_sequence(sequence, given);
  } else {
    Object* arguments = as_tuple(given);
    is_done = arguments && has_succeeded(call(route->run, arguments, stream, key));
    Py_DecRef(arguments);
  }
  Py_DecRef(key);
  return is_done;
}

static int launch(const Route* route, Object* const* given, const View* views, int count) {
  Arguments arguments;
  uint64_t addresses = 0;
  int used = 0;
  arguments.reals = 0;
  for (int i = 0; i < count; ++i) {
    const Parameter* parameter = &route->parameters[i];
    if (parameter->role == kScalar) {
      arguments.reals |= 1ull << used;
      arguments.cells[used++].real = PyFloat_AsDouble(given[i]);
      continue;
    }
    if (route->aligned_places >> used & 1) addresses |= views[i].address;
    arguments.cells[used++].integer = views[i].address;
    for (int axis = 0; axis < 2 && parameter->role == kBroadcast; ++axis) {
      arguments.cells[used++].integer = parameter->strides[axis];
    }
  }
  arguments.count = used;
  Object* stream = current_stream(route->library);
  int is_done = stream && launch_on(route, &arguments, addresses % route->alignment == 0, stream);
  Py_DecRef(stream);
  return is_done;
}

// The result, or null if the output cannot be used in place or there is an error.
static Object* follow(const Route* route, Object* const* given, View* views, int count) {
  const Library* library = route->results;
  int place = 0;
  while (route->parameters[place].role != kOutput) ++place;
  const Parameter* output = &route->parameters[place];
  Object* result = given[place];
  int is_fresh = result == kNone;
  if (is_fresh) {
    result = call(library->empty, route->output_shape, given[0], 0);
  } else {
    Py_IncRef(result);
  }
  int is_usable = result && look_at(library, result, &views[place]) && has_shape(&views[place], output);
  for (int i = 0; is_usable && i < count; ++i) {
    const Parameter* other = &route->parameters[i];
    is_usable = !is_read(other) || views[i].address + other->bytes <= views[place].address ||
                views[place].address + output->bytes <= views[i].address;
  }
  if (is_usable && launch(route, given, views, count)) {
    if (library->note_written && !is_fresh) Py_DecRef(call(library->note_written, result, 0, 0));
    if (!PyErr_Occurred()) return result;
  }
  Py_DecRef(result);
  return 0;
}

// `routes` lists pairs of a Route's address and its owner. The arguments are in the order of the signature,
// with floats for its scalars and None for an output that is to be made.
static Object* run(Object* routes, Object* const* given, ptrdiff_t count) {
  View views[kMaxParameters];
  Object* result = 0;
  int has_views = 0;
  // Other threads may change the list whenever Python runs.
  for (ptrdiff_t next = 0; next < PyList_Size(routes); ++next) {
    Object* pair = PyList_GetItem(routes, next);
    const Route* route = PyLong_AsVoidPtr(PyTuple_GetItem(pair, 0));
    if (given[0]->type != route->library->type) continue;
    Py_IncRef(pair);
    int is_usable = 1, fits = 1;
    for (int i = 0; is_usable && i < count; ++i) {
      if (!is_read(&route->parameters[i])) continue;
      const Library* library = route->parameters[i].role == kInput ? route->library : route->results;
      is_usable = has_views || look_at(library, given[i], &views[i]);
      fits &= is_usable && has_shape(&views[i], &route->parameters[i]);
    }
    has_views = 1;
    if (fits) result = follow(route, given, views, count);
    Py_DecRef(pair);
    if (fits || !is_usable) break;
  }
  if (result || PyErr_Occurred()) return result;
  Py_IncRef(kNone);
  return kNone;
}

// TVM's loaders give out only packed functions. This one writes the method's address where its argument
// points.
int __tvm_ffi_call_functions(void* self, const void*** argument, int32_t count, void* result) {
  static Method method = {"run", run, kFastCall, 0};
  (void)self, (void)count, (void)result;
  argument[1][0] = &method;
  return 0;
}
