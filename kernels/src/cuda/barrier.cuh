// The part of CUDA's barrier interface that cubecl's code for our kernels calls.
namespace cooperative_groups {
struct thread_block {};
__device__ inline thread_block this_thread_block() { return {}; }
}

namespace cuda {
enum thread_scope { thread_scope_block };

__device__ inline unsigned in_shared(const void *pointer) {
  return (unsigned)__cvta_generic_to_shared(pointer);
}

template <thread_scope> struct barrier {
  using arrival_token = unsigned long long;
  unsigned long long state;

  __device__ friend void init(barrier *it, unsigned units) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(in_shared(it)), "r"(units) : "memory");
  }

  __device__ arrival_token arrive() {
    arrival_token token;
    asm volatile("mbarrier.arrive.shared.b64 %0, [%1];"
                 : "=l"(token) : "r"(in_shared(this)) : "memory");
    return token;
  }

  __device__ void wait(arrival_token token) {
    unsigned open;
    do {
      asm volatile("{ .reg .pred open; mbarrier.try_wait.shared.b64 open, [%1], %2;"
                   "selp.u32 %0, 1, 0, open; }"
                   : "=r"(open) : "r"(in_shared(this)), "l"(token) : "memory");
    } while (!open);
  }

  __device__ void arrive_and_wait() { wait(arrive()); }
};

namespace device {
using Barrier = barrier<thread_scope_block>;

__device__ inline unsigned long long *barrier_native_handle(Barrier &it) { return &it.state; }

__device__ inline void barrier_expect_tx(Barrier &it, unsigned bytes) {
  asm volatile("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;"
               ::"r"(in_shared(&it)), "r"(bytes) : "memory");
}

namespace experimental {
__device__ inline void fence_proxy_async_shared_cta() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ inline void cp_async_bulk_tensor_2d_global_to_shared(
    void *into, const void *map, int a, int b, Barrier &it) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%3, %4}], [%2];"
               ::"r"(in_shared(into)), "l"(map), "r"(in_shared(&it)), "r"(a), "r"(b) : "memory");
}
}
}
}
