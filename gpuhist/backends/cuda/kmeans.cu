// The steps of k-means: Lloyd's loop over levels, and nearest centres of colours.

#if KERNEL_LLOYD
// The first place whose running sum, just after it, exceeds `bar`.
INLINE int first_above(const i64* running, int size, i64 bar) {
    int low = 0, high = size - 1;
    while (low < high) {
        const int middle = (low + high) / 2;
        if (running[middle + 1] > bar) high = middle;
        else low = middle + 1;
    }
    return low;
}

// A block for each image and a thread for each class. `scratch` has 3 (size + 1) for each image.
KERNEL lloyd(const i64* counts, i64 size, i64 first, i64 k, i64 seeded, i64 limit, i64* scratch,
             f64* centers, f64* history, i32* iterations) {
    __shared__ i64 before[3][THREADS];
    __shared__ f64 means[THREADS], moves[THREADS];
    __shared__ bool settled;
    const i64 image = blockIdx.x;
    const int me = threadIdx.x;
    counts += image * size, centers += image * k, history += image * limit;
    i64 *pixels = scratch + image * 3 * (size + 1), *mass = pixels + size + 1, *occupied = mass + size + 1;

    // Running sums: of each thread's stretch of levels, then across threads, then in full.
    const i64 stretch = (size + THREADS - 1) / THREADS, end = min(size, (me + 1) * stretch);
    i64 sums[3] = {};
    const auto add = [&](i64 level) {
        sums[0] += counts[level], sums[1] += counts[level] * (first + level), sums[2] += counts[level] > 0;
    };
    for (i64 level = me * stretch; level < end; level++) add(level);
    before[0][me] = sums[0], before[1][me] = sums[1], before[2][me] = sums[2];
    __syncthreads();
    if (me < 3) {
        i64 total = 0;
        for (int i = 0; i < THREADS; i++) total += before[me][i], before[me][i] = total - before[me][i];
        pixels[me * (size + 1)] = 0;
    }
    __syncthreads();
    sums[0] = before[0][me], sums[1] = before[1][me], sums[2] = before[2][me];
    for (i64 level = me * stretch; level < end; level++) {
        add(level);
        pixels[level + 1] = sums[0], mass[level + 1] = sums[1], occupied[level + 1] = sums[2];
    }
    __syncthreads();
    if (occupied[size] < k) return;

    // Unless seeded, start at quantiles, pushed apart to distinct occupied levels.
    i64* ranks = before[0];
    if (me < k) ranks[me] = occupied[first_above(pixels, size, pixels[size] * (2 * me + 1) / (2 * k))];
    __syncthreads();
    if (me == 0) {
        for (int i = 0; i < k; i++) ranks[i] = max(i ? ranks[i - 1] + 1 : 0, min(ranks[i], occupied[size] - k + i));
    }
    __syncthreads();
    if (me < k) means[me] = seeded ? centers[me] : (f64)(first + first_above(occupied, size, ranks[me]));
    __syncthreads();

    const auto boundary = [&](int above) -> i64 {
        if (above == 0 || above == k) return above ? size : 0;
        const f64 last = floor((means[above - 1] + means[above]) / 2) - first;
        return (i64)fmin(fmax(last + 1, 0.0), (f64)size);
    };
    for (i64 iteration = 0; iteration < limit; iteration++) {
        const i64 start = me < k ? boundary(me) : 0, stop = me < k ? boundary(me + 1) : 0;
        __syncthreads();
        moves[me] = 0;
        if (pixels[stop] > pixels[start]) {
            const f64 mean = (f64)(mass[stop] - mass[start]) / (f64)(pixels[stop] - pixels[start]);
            moves[me] = fabs(mean - means[me]);
            means[me] = mean;
        }
        __syncthreads();
        if (me == 0) {
            f64 moved = 0;
            for (int i = 0; i < k; i++) moved += moves[i];
            history[iteration] = moved, iterations[image] = iteration + 1, settled = moved == 0;
        }
        __syncthreads();
        if (settled) break;
    }
    if (me < k) centers[me] = means[me];
}
#endif

#if KERNEL_ASSIGN
// Neighbours in the table are similar colours, so a thread adds up a stretch of them at a time.
KERNEL assign(const i16* __restrict__ points, const i64* __restrict__ weights, i64 size,
              const i32* __restrict__ centers, i64 k, i64* sums) {
    constexpr int STRETCH = 8;
    __shared__ i32 near[3 * 255];
    __shared__ u64 totals[4 * 255];
    for (int i = threadIdx.x; i < 3 * k; i += THREADS) near[i] = centers[i];
    for (int i = threadIdx.x; i < 4 * k; i += THREADS) totals[i] = 0;
    __syncthreads();

    int held = 0;
    i64 partial[4] = {};
    const auto flush = [&] {
        if (partial[3] == 0) return;
#pragma unroll
        for (int i = 0; i < 4; i++) atomicAdd(totals + 4 * held + i, (u64)partial[i]), partial[i] = 0;
    };
    const Stride stride = among(blockIdx.x, gridDim.x);
    for (i64 start = stride.first * STRETCH; start < size; start += stride.step * STRETCH) {
        for (i64 i = start; i < min(size, start + STRETCH); i++) {
            const i32 x = points[i], y = points[size + i], z = points[2 * size + i];
            const int found = nearest(near, k, x, y, z);
            if (found != held) flush();
            held = found;
            const i64 weight = weights[i];
            partial[0] += weight * x, partial[1] += weight * y, partial[2] += weight * z, partial[3] += weight;
        }
    }
    flush();
    __syncthreads();

    for (int i = threadIdx.x; i < 4 * k; i += THREADS) {
        if (totals[i]) atomicAdd((u64*)sums + i, totals[i]);
    }
}
#endif
