// COUNT devices of the type TOY, whose memory is the host's and whose streams do each thing at once, with a kernel
// for Neg. -DSTRUCT_SIZE=0 is a plugin built for another version of the interface.
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/experimental/stream_executor/stream_executor.h"
#include "tensorflow/c/kernels.h"

#ifndef COUNT
#define COUNT 1
#endif
#ifndef STRUCT_SIZE
#define STRUCT_SIZE SP_PLATFORM_STRUCT_SIZE
#endif

typedef const SP_Device* Device;
typedef SP_DeviceMemoryBase Memory;

// For each function that has nothing to do. A status starts as OK, and the caller clears the arguments away.
static void nothing(void) {}
#define NOTHING(field) field = (__typeof__(field))nothing

static void* host_allocate(Device, uint64_t size) { return aligned_alloc(64, (size + 63) / 64 * 64); }
static void host_free(Device, void* data) { free(data); }

static void allocate(Device device, uint64_t size, int64_t, Memory* memory) {
  memory->struct_size = SP_DEVICE_MEMORY_BASE_STRUCT_SIZE;
  memory->opaque = host_allocate(device, size);
  memory->size = size;
}

static void deallocate(Device, Memory* memory) { free(memory->opaque); }
static TF_Bool no_stats(Device, SP_AllocatorStats*) { return false; }

static TF_Bool usage(Device, int64_t* available, int64_t* total) {
  *available = *total = 1 << 30;
  return true;
}

static void new_stream(Device, SP_Stream* stream, TF_Status*) { *stream = (SP_Stream)malloc(1); }
static void free_stream(Device, SP_Stream stream) { free(stream); }
static SE_EventStatus complete(Device, SP_Event) { return SE_EVENT_COMPLETE; }

static void get(Device, void* to, const Memory* from, uint64_t size, TF_Status*) { memcpy(to, from->opaque, size); }
static void put(Device, Memory* to, const void* from, uint64_t size, TF_Status*) { memcpy(to->opaque, from, size); }
static void copy(Device device, Memory* to, const Memory* from, uint64_t size, TF_Status* status) {
  put(device, to, from->opaque, size, status);
}
static void get_on(Device device, SP_Stream, void* to, const Memory* from, uint64_t size, TF_Status* status) {
  get(device, to, from, size, status);
}
static void put_on(Device device, SP_Stream, Memory* to, const void* from, uint64_t size, TF_Status* status) {
  put(device, to, from, size, status);
}
static void copy_on(Device device, SP_Stream, Memory* to, const Memory* from, uint64_t size, TF_Status* status) {
  copy(device, to, from, size, status);
}

static TF_Bool call_back(Device, SP_Stream, SE_StatusCallbackFn function, void* argument) {
  TF_Status* status = TF_NewStatus();
  function(argument, status);
  TF_DeleteStatus(status);
  return true;
}

static void new_executor(const SP_Platform*, SE_CreateStreamExecutorParams* params, TF_Status*) {
  SP_StreamExecutor* it = params->stream_executor;
  it->struct_size = SP_STREAMEXECUTOR_STRUCT_SIZE;
  it->allocate = allocate;
  it->deallocate = deallocate;
  it->host_memory_allocate = host_allocate;
  it->host_memory_deallocate = host_free;
  it->get_allocator_stats = no_stats;
  it->device_memory_usage = usage;
  it->create_stream = new_stream;
  it->destroy_stream = free_stream;
  it->get_event_status = complete;
  it->memcpy_dtoh = get_on;
  it->memcpy_htod = put_on;
  it->memcpy_dtod = copy_on;
  it->sync_memcpy_dtoh = get;
  it->sync_memcpy_htod = put;
  it->sync_memcpy_dtod = copy;
  it->host_callback = call_back;
  NOTHING(it->create_stream_dependency), NOTHING(it->get_stream_status);
  NOTHING(it->create_event), NOTHING(it->destroy_event), NOTHING(it->record_event), NOTHING(it->wait_for_event);
  NOTHING(it->create_timer), NOTHING(it->destroy_timer), NOTHING(it->start_timer), NOTHING(it->stop_timer);
  NOTHING(it->block_host_for_event), NOTHING(it->block_host_until_done), NOTHING(it->synchronize_all_activity);
  NOTHING(it->mem_zero), NOTHING(it->memset), NOTHING(it->memset32);
}

static void count_devices(const SP_Platform*, int* count, TF_Status*) { *count = COUNT; }

static void new_device(const SP_Platform*, SE_CreateDeviceParams* params, TF_Status*) {
  params->device->struct_size = SP_DEVICE_STRUCT_SIZE;
  params->device->ordinal = params->ordinal;
}

static void new_device_functions(const SP_Platform*, SE_CreateDeviceFnsParams* params, TF_Status*) {
  params->device_fns->struct_size = SP_DEVICE_FNS_STRUCT_SIZE;
}

static uint64_t no_time(SP_Timer) { return 0; }

static void new_timer_functions(const SP_Platform*, SP_TimerFns* timer, TF_Status*) {
  timer->struct_size = SP_TIMER_FNS_STRUCT_SIZE;
  timer->nanoseconds = no_time;
}

void SE_InitPlugin(SE_PlatformRegistrationParams* params, TF_Status*) {
  params->platform->struct_size = STRUCT_SIZE;
  params->platform->name = "TOY_PLATFORM";
  params->platform->type = "TOY";
  SP_PlatformFns* it = params->platform_fns;
  it->struct_size = SP_PLATFORM_FNS_STRUCT_SIZE;
  it->get_device_count = count_devices;
  it->create_device = new_device;
  it->create_device_fns = new_device_functions;
  it->create_stream_executor = new_executor;
  it->create_timer_fns = new_timer_functions;
  NOTHING(it->destroy_device), NOTHING(it->destroy_device_fns), NOTHING(it->destroy_stream_executor);
  NOTHING(it->destroy_timer_fns), NOTHING(params->destroy_platform), NOTHING(params->destroy_platform_fns);
}

static void negate(void*, TF_OpKernelContext* context) {
  TF_Status* status = TF_NewStatus();
  TF_Tensor* x;
  TF_GetInput(context, 0, &x, status);
  int64_t sizes[32];
  for (int at = 0; at < TF_NumDims(x); at++) sizes[at] = TF_Dim(x, at);
  TF_Tensor* y = TF_AllocateOutput(context, 0, TF_FLOAT, sizes, TF_NumDims(x), TF_TensorByteSize(x), status);
  for (int64_t at = 0; at < TF_TensorElementCount(x); at++)
    ((float*)TF_TensorData(y))[at] = -((float*)TF_TensorData(x))[at];
  TF_DeleteTensor(x);
  TF_DeleteTensor(y);
  TF_DeleteStatus(status);
}

void TF_InitKernel() {
  TF_Status* status = TF_NewStatus();
  TF_KernelBuilder* kernel = TF_NewKernelBuilder("Neg", "TOY", NULL, negate, NULL);
  TF_KernelBuilder_TypeConstraint(kernel, "T", TF_FLOAT, status);
  TF_RegisterKernelBuilder("Neg", kernel, status);
  TF_DeleteStatus(status);
}
