/* Vectors of BT_LANES units. battle.h includes this once for each width.
 *
 * Every kernel works lane by lane and sums over other units in index order, so the width changes
 * no result. A mask is a v_int whose lanes are all ones or zero. */
#ifndef BATTLE_LANES_H
#define BATTLE_LANES_H
#define BT_JOIN(name, lanes) bt_##name##_##lanes
#define BT_EXPAND(name, lanes) BT_JOIN(name, lanes)
#define BT_WIDE(name) BT_EXPAND(name, BT_LANES)
#define v_real BT_WIDE(real)
#define v_int BT_WIDE(int)
#define v_bits BT_WIDE(bits)
#define v_gather BT_WIDE(gather)
#define v_max BT_WIDE(max)
#define v_min BT_WIDE(min)
#define v_pick BT_WIDE(pick)
#define v_sqrt BT_WIDE(sqrt)
#define v_reals(at) (*(v_real *)(at))
#define v_ints(at) (*(v_int *)(at))
#define v_all(value) ((float)(value) - (v_real){0})
#define v_all_int(value) ((int32_t)(value) - (v_int){0})
#define v_keep(mask, values) ((v_real)((mask) & (v_int)(values)))
#define v_pick_int(mask, yes, no) ((v_int)v_pick(mask, (v_real)(yes), (v_real)(no)))
#define v_index(first) (v_ints(bt_lane_numbers) + (first))
static const int32_t bt_lane_numbers[8] = {0, 1, 2, 3, 4, 5, 6, 7};
#endif

typedef float v_real __attribute__((vector_size(4 * BT_LANES), aligned(4)));
typedef int32_t v_int __attribute__((vector_size(4 * BT_LANES), aligned(4)));

#undef BT_TARGET
#if BT_LANES == 8
#define BT_TARGET MC_AVX2

MC_INLINE MC_AVX2 unsigned v_bits(v_int mask) { return _mm256_movemask_ps((__m256)mask); }
MC_INLINE MC_AVX2 v_real v_max(v_real a, v_real b) { return _mm256_max_ps(a, b); }
MC_INLINE MC_AVX2 v_real v_min(v_real a, v_real b) { return _mm256_min_ps(a, b); }
MC_INLINE MC_AVX2 v_real v_sqrt(v_real a) { return _mm256_sqrt_ps(a); }
MC_INLINE MC_AVX2 v_real v_pick(v_int mask, v_real yes, v_real no) {
    return _mm256_blendv_ps(no, yes, (__m256)mask);
}
/* Short rows are shuffled in registers, which is several times quicker than a gather. */
MC_INLINE MC_AVX2 v_real v_gather(const float *row, int length, v_int at) {
    if (length > 32) return _mm256_i32gather_ps(row, (__m256i)at, 4);
    v_real found = _mm256_permutevar8x32_ps(v_reals(row), (__m256i)at);
    for (int i = 8; i < length; i += 8)
        found = v_pick(at >= i, _mm256_permutevar8x32_ps(v_reals(row + i), (__m256i)at), found);
    return found;
}

#else
#define BT_TARGET

MC_INLINE unsigned v_bits(v_int mask) {
    mask &= (v_int){1, 2, 4, 8};
    return mask[0] | mask[1] | mask[2] | mask[3];
}
MC_INLINE v_real v_pick(v_int mask, v_real yes, v_real no) {
    return (v_real)((mask & (v_int)yes) | (~mask & (v_int)no));
}
MC_INLINE v_real v_max(v_real a, v_real b) { return v_pick(a > b, a, b); }
MC_INLINE v_real v_min(v_real a, v_real b) { return v_pick(a < b, a, b); }
MC_INLINE v_real v_sqrt(v_real a) {
    return (v_real){sqrtf(a[0]), sqrtf(a[1]), sqrtf(a[2]), sqrtf(a[3])};
}
MC_INLINE v_real v_gather(const float *row, int length, v_int at) {
    (void)length;
    return (v_real){row[at[0]], row[at[1]], row[at[2]], row[at[3]]};
}

#endif
