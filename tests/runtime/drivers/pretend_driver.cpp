// A stand-in for libcuda.so.1, for the calls that Weft makes. It refuses what NVIDIA's reference
// says that the driver refuses. A module is the path of kernels that were compiled for the host.

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <vector>

namespace {

enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, INVALID_DEVICE = 101,
       INVALID_CONTEXT = 201, NOT_FOUND = 500, NOT_SUPPORTED = 801 };
enum { MAX_THREADS = 1, BLOCK_X, BLOCK_Y, BLOCK_Z, GRID_X, GRID_Y, GRID_Z, CAPABILITY_MAJOR = 75,
       CAPABILITY_MINOR = 76, MAX_SHARED_OPTIN = 97, MEMORY_POOLS_SUPPORTED = 115 };
enum { SHARED_SIZE_BYTES = 1, MAX_DYNAMIC_SHARED_SIZE_BYTES = 8 };
enum { RELEASE_THRESHOLD = 4 };

constexpr int DEFAULT_SHARED = 48 << 10, MOST_SHARED = 99 << 10;
constexpr size_t MEMORY = 64 << 20;

// Freed blocks are reused for requests of the same size. The others stay until a trim, or until a
// synchronisation finds the pool above its threshold.
struct {
  std::multimap<size_t, char*> spare;
  size_t threshold;
} pool;

bool started;
int primary_context;
thread_local std::vector<void*> contexts;
std::map<char*, size_t> allocations;
std::map<void*, int> allowed_shared;
int mappings, last_dynamic_bytes;

int setting(const char* name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }
bool has_pools() { return !setting("PRETEND_NO_POOLS", 0); }

size_t reserved() {
  size_t total = 0;
  for (auto [start, size] : allocations) total += size;
  for (auto [size, start] : pool.spare) total += size;
  return total;
}

void trim(size_t kept) {
  for (; !pool.spare.empty() && reserved() > kept; pool.spare.erase(pool.spare.begin()))
    free(pool.spare.begin()->second);
}

bool is_current() { return !contexts.empty() && contexts.back() == &primary_context; }

int copy(void* target, void* source, size_t size, char* on_device) {
  if (!is_current()) return INVALID_CONTEXT;
  auto after = allocations.upper_bound(on_device);
  if (after == allocations.begin()) return INVALID_VALUE;
  auto [start, length] = *--after;
  if (on_device + size > start + length) return INVALID_VALUE;
  memcpy(target, source, size);
  return SUCCESS;
}

}  // namespace

extern "C" {

int live_allocations() { return allocations.size(); }
int context_depth() { return contexts.size(); }
int dynamic_shared_bytes() { return last_dynamic_bytes; }
int times_mapped() { return mappings; }
int reserved_bytes() { return reserved(); }

int cuInit(unsigned flags) {
  const int status = flags ? INVALID_VALUE : setting("PRETEND_START_STATUS", SUCCESS);
  return started = !status, status;
}

int cuDriverGetVersion(int* version) { return *version = setting("PRETEND_VERSION", 99000), SUCCESS; }
int cuDeviceGetCount(int* count) { return *count = 1, started ? SUCCESS : NOT_INITIALIZED; }
int cuDeviceGet(int* device, int number) { return *device = 0, number ? INVALID_DEVICE : SUCCESS; }

int cuDeviceGetAttribute(int* value, int attribute, int) {
  std::map<int, int> known = {
      {MAX_THREADS, 1024}, {BLOCK_X, 1024}, {BLOCK_Y, 1024}, {BLOCK_Z, 64},
      {GRID_X, 0x7fffffff}, {GRID_Y, 65535}, {GRID_Z, 65535}, {MAX_SHARED_OPTIN, MOST_SHARED},
      {CAPABILITY_MAJOR, 8}, {CAPABILITY_MINOR, 6}, {MEMORY_POOLS_SUPPORTED, has_pools()}};
  return known.count(attribute) ? *value = known[attribute], SUCCESS : INVALID_VALUE;
}

int cuDevicePrimaryCtxRetain(void** context, int) { return *context = &primary_context, SUCCESS; }
int cuCtxPushCurrent(void* context) { return contexts.push_back(context), SUCCESS; }
int cuCtxSynchronize() { return is_current() ? trim(pool.threshold), SUCCESS : INVALID_CONTEXT; }

int cuCtxPopCurrent(void** context) {
  if (contexts.empty()) return INVALID_CONTEXT;
  *context = contexts.back();
  contexts.pop_back();
  return SUCCESS;
}

int cuMemAlloc(char** pointer, size_t size) {
  if (!is_current()) return INVALID_CONTEXT;
  if (!size) return INVALID_VALUE;
  if (size > MEMORY - reserved()) return OUT_OF_MEMORY;
  ++mappings;
  *pointer = static_cast<char*>(aligned_alloc(256, (size + 255) / 256 * 256));
  allocations[*pointer] = size;
  return SUCCESS;
}

int cuMemFree(char* pointer) {
  if (!is_current()) return INVALID_CONTEXT;
  if (!allocations.erase(pointer)) return INVALID_VALUE;
  free(pointer);
  return SUCCESS;
}

int cuMemPoolCreate(void** made, const int* properties) {
  // Pinned memory, without handles for other processes, on device 0.
  const int wanted[] = {1, 0, 1, 0};
  if (memcmp(properties, wanted, sizeof wanted)) return INVALID_VALUE;
  return *made = &pool, has_pools() ? SUCCESS : NOT_SUPPORTED;
}

int cuMemPoolSetAttribute(void* which, int attribute, const size_t* value) {
  if (which != &pool || attribute != RELEASE_THRESHOLD) return INVALID_VALUE;
  return pool.threshold = *value, SUCCESS;
}

int cuMemPoolTrimTo(void* which, size_t kept) {
  return which == &pool ? trim(kept), SUCCESS : INVALID_VALUE;
}

int cuMemAllocFromPoolAsync(char** pointer, size_t size, void* which, void*) {
  if (!has_pools() || which != &pool) return INVALID_VALUE;
  auto block = pool.spare.extract(size);
  if (!block) return cuMemAlloc(pointer, size);
  return allocations[*pointer = block.mapped()] = size, SUCCESS;
}

int cuMemFreeAsync(char* pointer, void*) {
  if (!has_pools()) return NOT_SUPPORTED;
  auto block = allocations.extract(pointer);
  return block ? pool.spare.emplace(block.mapped(), pointer), SUCCESS : INVALID_VALUE;
}

int cuMemcpyHtoD(char* target, void* source, size_t size) { return copy(target, source, size, target); }
int cuMemcpyDtoH(void* target, char* source, size_t size) { return copy(target, source, size, source); }

int cuModuleLoadData(void** module, const char* path) {
  if (!is_current()) return INVALID_CONTEXT;
  return (*module = dlopen(path, RTLD_NOW)) ? SUCCESS : INVALID_VALUE;
}

int cuModuleGetFunction(void** function, void* module, const char* name) {
  return (*function = dlsym(module, (std::string("launch_") + name).c_str())) ? SUCCESS : NOT_FOUND;
}

int cuFuncGetAttribute(int* value, int attribute, void*) {
  return *value = 0, attribute == SHARED_SIZE_BYTES ? SUCCESS : INVALID_VALUE;
}

int cuFuncSetAttribute(void* function, int attribute, int value) {
  if (attribute != MAX_DYNAMIC_SHARED_SIZE_BYTES || value > MOST_SHARED) return INVALID_VALUE;
  return allowed_shared[function] = value, SUCCESS;
}

int cuLaunchKernel(void (*launch)(const unsigned*, void**), unsigned blocks_x, unsigned blocks_y,
                   unsigned blocks_z, unsigned threads_x, unsigned threads_y, unsigned threads_z,
                   unsigned dynamic_bytes, void* stream, void** parameters, void** extra) {
  if (!is_current()) return INVALID_CONTEXT;
  const unsigned long threads = 1ul * threads_x * threads_y * threads_z;
  const int allowed = allowed_shared.emplace((void*)launch, DEFAULT_SHARED).first->second;
  if (!threads || threads > 1024 || stream || extra) return INVALID_VALUE;
  if (blocks_y > 65535 || blocks_z > 65535 || dynamic_bytes > allowed) return INVALID_VALUE;
  last_dynamic_bytes = dynamic_bytes;
  const unsigned sizes[] = {blocks_x, blocks_y, blocks_z, threads_x, threads_y, threads_z};
  launch(sizes, parameters);
  return SUCCESS;
}

// NVRTC asks for the driver's cache through this.
int cuGetExportTable(const void**, const void*) { return NOT_SUPPORTED; }

// The bindings find every function through this one.
int cuGetProcAddress_v2(const char* name, void** function, int, unsigned long, int*) {
  *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  return SUCCESS;
}
}
