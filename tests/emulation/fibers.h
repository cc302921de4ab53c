// Blocks run in turn. A block's threads are fibers, which take turns in a shuffled order, so that
// a missing barrier changes results.
#include <setjmp.h>
#include <ucontext.h>

static Place threadIdx, blockIdx, gridDim;

namespace emulated {
constexpr int STACK = 32 << 10, SHARED_WORDS = 64 << 10;
struct Barrier { int waiting, round; };
struct Fiber { jmp_buf place; bool started, done; Barrier* at; int round; };
static Fiber fibers[MOST_THREADS];
static Barrier of_block, of_warp[MOST_THREADS / 32];
static jmp_buf scheduler;
static int threads, alive;
static void (*body)();
static unsigned dynamic_shared[SHARED_WORDS];

inline void open(Barrier& barrier) { barrier.waiting = 0, barrier.round++; }

inline void wait(Barrier& barrier, int expected) {
    Fiber& me = fibers[threadIdx.x];
    me.at = &barrier, me.round = barrier.round;
    if (++barrier.waiting == expected) open(barrier);
    if (!_setjmp(me.place)) _longjmp(scheduler, 1);
}

// Fibers outlive blocks: making a context costs a system call.
static void live() {
    for (;;) {
        body();
        Fiber& me = fibers[threadIdx.x];
        me.done = true;
        if (--alive && of_block.waiting == alive) open(of_block);
        if (!_setjmp(me.place)) _longjmp(scheduler, 1);
    }
}

static void resume(int thread) {
    threadIdx.x = thread;
    if (_setjmp(scheduler)) return;
    if (fibers[thread].started) _longjmp(fibers[thread].place, 1);
    fibers[thread].started = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {malloc(STACK), 0, STACK};
    makecontext(&context, live, 0);
    setcontext(&context);
}

static bool run_block() {
    static unsigned seed;
    alive = threads;
    for (int i = 0; i < threads; i++) fibers[i].done = false, fibers[i].at = nullptr;
    while (alive) {
        seed = seed * 1664525 + 1013904223;
        bool moved = false;
        for (int i = 0; i < threads; i++) {
            const int thread = (i * (seed >> 16 | 1) + (seed >> 6)) % threads;
            const Fiber& fiber = fibers[thread];
            if (!fiber.done && !(fiber.at && fiber.at->round == fiber.round)) resume(thread), moved = true;
        }
        if (!moved) return false;
    }
    return true;
}

// Returns 0; or 1 for a deadlock, 2 for a write beyond the dynamic shared memory.
static int launch(void (*kernel)(), unsigned across, unsigned down, int block, int shared_bytes) {
    body = kernel, threads = block, gridDim = {across, down};
    for (blockIdx.y = 0; blockIdx.y < down; blockIdx.y++) {
        for (blockIdx.x = 0; blockIdx.x < across; blockIdx.x++) {
            if (shared_bytes) memset(dynamic_shared, 0xa5, sizeof dynamic_shared);
            if (!run_block()) return 1;
            for (int i = shared_bytes / 4; shared_bytes && i < SHARED_WORDS; i++) {
                if (dynamic_shared[i] != 0xa5a5a5a5) return 2;
            }
        }
    }
    return 0;
}
}  // namespace emulated

#define EXPORT(kernel)                                                                       \
    static const long long* slots;                                                           \
    extern "C" void signature(char* to) { emulated::describe(kernel, to); }                  \
    extern "C" int run(const long long* given, int across, int down, int block, int shared) { \
        slots = given;                                                                       \
        return emulated::launch([] { emulated::call(kernel, slots); }, across, down, block, shared); \
    }

inline void __syncthreads() { emulated::wait(emulated::of_block, emulated::alive); }

template <class T>
T __shfl_down_sync(unsigned, T value, int offset) {
    static T lanes[emulated::MOST_THREADS];
    const unsigned me = threadIdx.x;
    lanes[me] = value;
    emulated::wait(emulated::of_warp[me / 32], 32);
    if (me % 32 + offset < 32) value = lanes[me + offset];
    emulated::wait(emulated::of_warp[me / 32], 32);
    return value;
}
