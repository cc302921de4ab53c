// Just enough of CUDA to run the shipped kernels on a CPU. fibers.h or threads.h runs the threads.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads, blocks)
#define __shared__ static

struct alignas(16) uint4 { unsigned x, y, z, w; };
struct Place { unsigned x, y; };

namespace emulated {
constexpr int MOST_THREADS = 1024;

template <class T> struct Code {
    static void write(char*& to) { *to++ = T(0.5) != 0 ? 'f' : T(-1) < T(0) ? 'i' : 'u', *to++ = '0' + sizeof(T); }
};
template <> struct Code<void> { static void write(char*& to) { *to++ = 'V'; } };
template <class T> struct Code<const T> : Code<T> {};
template <class T> struct Code<T*> { static void write(char*& to) { *to++ = '*', Code<T>::write(to); } };

template <class... Arguments>
void describe(void (*)(Arguments...), char* to) { ((Code<Arguments>::write(to), *to++ = ' '), ...); }

template <class... Arguments>
void call(void (*kernel)(Arguments...), const long long* slot) {
    struct InOrder { InOrder(void (*kernel)(Arguments...), Arguments... values) { kernel(values...); } };
    InOrder{kernel, *(const Arguments*)slot++...};
}
}  // namespace emulated

template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }

// As on a GPU, atomics order nothing else.
template <class T> T atomicAdd(T* at, T value) { return __atomic_fetch_add(at, value, __ATOMIC_RELAXED); }

template <class T>
T atomicCAS(T* at, T wanted, T value) {
    __atomic_compare_exchange_n(at, &wanted, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return wanted;
}

template <class T>
T atomicMax(T* at, T value) {
    T old = 0;
    for (T found; (found = atomicCAS(at, old, max(old, value))) != old;) old = found;
    return old;
}

template <class To, class From> To same_bits(From from) { To to; memcpy(&to, &from, sizeof to); return to; }
inline unsigned __float_as_uint(float value) { return same_bits<unsigned>(value); }
inline long long __double_as_longlong(double value) { return same_bits<long long>(value); }
inline double __longlong_as_double(long long value) { return same_bits<double>(value); }
inline int __clz(int value) { return value ? __builtin_clz(value) : 32; }
inline int __popc(unsigned value) { return __builtin_popcount(value); }
inline float rsqrtf(float value) { return 1.0000002f / sqrtf(value); }  // the real one errs by 2 ulp too

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return ((unsigned long long)high << 32 | low) >> shift % 32;
}

template <class Each>
unsigned bytewise(unsigned a, unsigned b, Each each) {
    unsigned result = 0;
    for (int shift = 0; shift < 32; shift += 8) result |= (unsigned)each(a >> shift & 255, b >> shift & 255) << shift;
    return result;
}
inline unsigned __vminu4(unsigned a, unsigned b) { return bytewise(a, b, min<unsigned>); }
inline unsigned __vcmpeq4(unsigned a, unsigned b) { return bytewise(a, b, [](int x, int y) { return 255 * (x == y); }); }
inline unsigned __vcmpgtu4(unsigned a, unsigned b) { return bytewise(a, b, [](int x, int y) { return 255 * (x > y); }); }
