// What lets a C++ compiler read Weft's CUDA source, and run each block on the host's threads.

#include <math.h>
#include <pthread.h>

#include <thread>
#include <utility>
#include <vector>

struct Index {
  unsigned x, y, z;
};
static thread_local Index blockIdx, threadIdx;
static pthread_barrier_t block_barrier;
alignas(16) static unsigned char dynamic_shared[227 << 10];

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)
#define __syncthreads() pthread_barrier_wait(&block_barrier)
#define __uint_as_float(bits) __builtin_bit_cast(float, (unsigned)(bits))

template <class... Parameters, size_t... At>
void call(void (*kernel)(Parameters...), void** values, std::index_sequence<At...>) {
  kernel(*static_cast<Parameters*>(values[At])...);
}

// The sizes are three counts of blocks, and three of threads.
template <class... Parameters>
void launch(void (*kernel)(Parameters...), const unsigned* sizes, void** values) {
  auto index = [](unsigned number, const unsigned* sides) {
    return Index{number % sides[0], number / sides[0] % sides[1], number / sides[0] / sides[1]};
  };
  const unsigned count = sizes[3] * sizes[4] * sizes[5];
  pthread_barrier_init(&block_barrier, nullptr, count);
  std::vector<std::thread> threads;
  for (unsigned thread = 0; thread < count; ++thread)
    threads.emplace_back([=] {
      threadIdx = index(thread, sizes + 3);
      for (unsigned block = 0; block < sizes[0] * sizes[1] * sizes[2]; ++block) {
        blockIdx = index(block, sizes);
        call(kernel, values, std::index_sequence_for<Parameters...>());
        __syncthreads();
      }
    });
  for (auto& thread : threads) thread.join();
  pthread_barrier_destroy(&block_barrier);
}

#define LAUNCHER(kernel) \
  extern "C" void launch_##kernel(const unsigned* sizes, void** values) { launch(kernel, sizes, values); }
