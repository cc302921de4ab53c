// A program that makes one launch, with a real thread for each of a block's, for the sanitizers.
// Two teams take the even and the odd blocks at once. Each has its own copy of the kernel, and so
// of its shared memory, so races between blocks show as well as those within one.
#include <pthread.h>
#include <sanitizer/asan_interface.h>
#include <stdio.h>

static thread_local Place threadIdx, blockIdx;
static Place gridDim;

namespace emulated {
// Barriers come in pairs that take turns. With one, a thread that woke late would seem to be
// ordered after all that quicker threads did on their way to the next barrier.
struct Team {
    void (*body)();
    void* dynamic_shared;
    pthread_barrier_t of_block[2], of_warp[MOST_THREADS / 32][2];
    long long lanes[MOST_THREADS];
};
static Team teams[2];
static long long slots[32];
static thread_local Team* team;
static thread_local void* dynamic_shared;
static thread_local unsigned barriers_passed;

inline void meet() { pthread_barrier_wait(&team->of_block[barriers_passed++ % 2]); }

static void* live(void* argument) {
    const size_t number = (size_t)argument, parity = number / MOST_THREADS;
    team = teams + parity, dynamic_shared = team->dynamic_shared, threadIdx.x = number % MOST_THREADS;
    for (unsigned block = parity; block < gridDim.x * gridDim.y; block += 2) {
        blockIdx = {block % gridDim.x, block / gridDim.x};
        team->body();
        meet();
    }
    return nullptr;
}

static void launch(int block, int shared_bytes) {
    static pthread_t threads[2 * MOST_THREADS];
    pthread_attr_t small_stack;
    pthread_attr_init(&small_stack), pthread_attr_setstacksize(&small_stack, 128 << 10);
    int started = 0;
    for (size_t parity = 0; parity < min(2u, gridDim.x * gridDim.y); parity++) {
        Team& next = teams[parity];
        next.dynamic_shared = malloc(shared_bytes);
        for (auto& barrier : next.of_block) pthread_barrier_init(&barrier, nullptr, block);
        for (auto& warp : next.of_warp) {
            for (auto& barrier : warp) pthread_barrier_init(&barrier, nullptr, 32);
        }
        for (size_t i = 0; i < block; i++) {
            if (pthread_create(threads + started++, &small_stack, live, (void*)(parity * MOST_THREADS + i))) abort();
        }
    }
    while (started) pthread_join(threads[--started], nullptr);
}

inline long long read_number() {
    long long number;
    if (fread(&number, sizeof number, 1, stdin) != 1) abort();
    return number;
}

// Reads the launch's shape, then each argument: its eight bytes, its size (-1 unless it is an
// array) and its contents. An array keeps its alignment, and ends where its allocation does.
// Writes the arrays back.
static int serve(void (*even)(), void (*odd)()) {
    teams[0].body = even, teams[1].body = odd;
    gridDim.x = read_number(), gridDim.y = read_number();
    const int block = read_number(), shared_bytes = read_number(), arguments = read_number();
    long long sizes[32];
    for (int i = 0; i < arguments; i++) {
        slots[i] = read_number(), sizes[i] = read_number();
        if (sizes[i] < 0) continue;
        const int skew = slots[i] % 256;
        char* memory;
        if (posix_memalign((void**)&memory, 256, skew + sizes[i])) abort();
        ASAN_POISON_MEMORY_REGION(memory, skew);
        slots[i] = (long long)(memory + skew);
        if (fread(memory + skew, 1, sizes[i], stdin) != sizes[i]) abort();
    }
    launch(block, shared_bytes);
    for (int i = 0; i < arguments; i++) {
        if (sizes[i] > 0) fwrite((char*)slots[i], 1, sizes[i], stdout);
    }
    return 0;
}
}  // namespace emulated

#define EXPORT(kernel)                                                                 \
    int main() {                                                                       \
        return emulated::serve([] { emulated::call(even::kernel, emulated::slots); },  \
                               [] { emulated::call(odd::kernel, emulated::slots); });  \
    }

inline void __syncthreads() { emulated::meet(); }

template <class T>
T __shfl_down_sync(unsigned, T value, int offset) {
    const unsigned me = threadIdx.x;
    auto& barriers = emulated::team->of_warp[me / 32];
    memcpy(emulated::team->lanes + me, &value, sizeof value);
    pthread_barrier_wait(barriers);
    if (me % 32 + offset < 32) memcpy(&value, emulated::team->lanes + me + offset, sizeof value);
    pthread_barrier_wait(barriers + 1);
    return value;
}

#ifdef __SANITIZE_THREAD__
// In CUDA a volatile read is a relaxed atomic one. The compiler calls these before each.
#define VOLATILE_READ(bytes, T) \
    extern "C" void __tsan_volatile_read##bytes(void* at) { __atomic_load_n((T*)at, __ATOMIC_RELAXED); }
VOLATILE_READ(4, unsigned)
VOLATILE_READ(8, unsigned long long)
#endif
