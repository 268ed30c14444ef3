/* Products of small matrices. A block of the result stays in registers until it is complete. */

TARGET MC_INLINE void NAMED(multiply_block)(
    const product *job, int64_t row, int64_t column, const int rows, const int vectors
) {
    const int64_t columns = job->columns, row_step = job->a_row_step, step = job->a_depth_step;
    const int64_t corner = row * columns + column;
    const float *a = job->a + row * row_step, *b = job->b + column;
    vec sums[12][BLOCK_VECTORS];
#define EACH_SUM \
    _Pragma("GCC unroll 12") for (int i = 0; i < rows; i++) \
    _Pragma("GCC unroll 4") for (int j = 0; j < vectors; j++)
    if (job->adds) {
        EACH_SUM sums[i][j] = AT(job->out + corner + i * columns + j * LANES);
    } else if (job->bias) {
        EACH_SUM sums[i][j] = AT(job->bias + column + j * LANES);
    } else {
        EACH_SUM sums[i][j] = SPLAT(0.0f);
    }
    for (int64_t left = job->depth; left > 0; left--, a += step, b += columns) {
        EACH_SUM sums[i][j] = MULTIPLY_ADD(SPLAT(a[i * row_step]), AT(b + j * LANES), sums[i][j]);
    }
    if (job->rectifies) { /* a NaN passes, as it does through torch's ReLU */
        EACH_SUM sums[i][j] = WHERE(~(sums[i][j] < 0), sums[i][j]);
    } else if (job->gate) {
        EACH_SUM sums[i][j] = WHERE(AT(job->gate + corner + i * columns + j * LANES) > 0, sums[i][j]);
    }
    float *out = job->out + corner;
    EACH_SUM AT(out + i * columns + j * LANES) = sums[i][j];
#undef EACH_SUM
}

TARGET MC_INLINE void NAMED(multiply_columns)(const product *job, int64_t column, const int vectors) {
    /* Enough sums to hide the latency of an addition. */
    const int rows = vectors == 1 ? 8 : 6;
    int64_t row = 0;
    for (; row + rows <= job->rows; row += rows) NAMED(multiply_block)(job, row, column, rows, vectors);
    for (; row + 2 <= job->rows; row += 2) NAMED(multiply_block)(job, row, column, 2, vectors);
    if (row < job->rows) NAMED(multiply_block)(job, row, column, 1, vectors);
}

TARGET __attribute__((noinline)) static void NAMED(multiply)(product job) {
    int64_t column = 0;
    for (; column + BLOCK_VECTORS * LANES <= job.columns; column += BLOCK_VECTORS * LANES)
        NAMED(multiply_columns)(&job, column, BLOCK_VECTORS);
#if BLOCK_VECTORS * LANES > PAD
    if (column + 2 * LANES <= job.columns) {
        NAMED(multiply_columns)(&job, column, 2);
        column += 2 * LANES;
    }
    if (column < job.columns) NAMED(multiply_columns)(&job, column, 1);
#endif
}

/* `inputs` has rows that are `step` floats apart. `out` is padded. */
TARGET MC_INLINE void NAMED(apply)(
    const affine *layer, const float *inputs, int64_t step, int64_t rows, int rectifies, float *out
) {
    NAMED(multiply)((product){
        .rows = rows, .depth = layer->inputs, .columns = padded(layer->outputs), .a = inputs,
        .a_row_step = step, .a_depth_step = 1, .b = layer->weight, .out = out, .bias = layer->bias,
        .rectifies = rectifies});
}

/* Adds to the layer's gradients, from the padded gradient by its outputs. If the layer has
 * `transposed`, that by its inputs is written or added to `by_inputs`, where `gate` is positive. */
TARGET static void NAMED(differentiate)(
    const affine *layer, const float *inputs, int64_t step, int64_t rows, const float *by_outputs,
    const float *gate, int adds, float *by_inputs
) {
    const int64_t width = padded(layer->outputs);
    const float one = 1;
    product job = {
        .rows = layer->inputs, .depth = rows, .columns = width, .a = inputs, .a_row_step = 1,
        .a_depth_step = step, .b = by_outputs, .out = layer->weight_gradient, .adds = 1};
    NAMED(multiply)(job);
    job.rows = 1, job.a = &one, job.a_depth_step = 0, job.out = layer->bias_gradient;
    NAMED(multiply)(job);
    if (layer->transposed)
        NAMED(multiply)((product){
            .rows = rows, .depth = layer->outputs, .columns = padded(layer->inputs), .a = by_outputs,
            .a_row_step = width, .a_depth_step = 1, .b = layer->transposed, .out = by_inputs,
            .gate = gate, .adds = adds});
}

TARGET MC_INLINE void NAMED(copy)(const float *from, int64_t width, float *to) {
    if (width < LANES) {
        memcpy(to, from, width * sizeof(float));
        return;
    }
    for (int64_t at = 0; at + LANES < width; at += LANES) AT(to + at) = AT(from + at);
    AT(to + width - LANES) = AT(from + width - LANES);
}

/* Returns those rows of `values` side by side: where they are, or else copied into `tile`. */
TARGET static const float *NAMED(side_by_side)(
    const float *values, int64_t width, const int64_t *rows, int64_t count, float *tile
) {
    if (rows[count - 1] - rows[0] == count - 1) return values + rows[0] * width;
    for (int64_t i = 0; i < count; i++) NAMED(copy)(values + rows[i] * width, width, tile + i * width);
    return tile;
}

/* Writes the rows of a padded tile to their places in `values`. */
TARGET static void NAMED(scatter)(
    const float *tile, int64_t width, const int64_t *rows, int64_t count, float *values
) {
    for (int64_t i = 0; i < count; i++)
        NAMED(copy)(tile + i * padded(width), width, values + rows[i] * width);
}

/* The inverse of `scatter`. */
TARGET static void NAMED(gather)(
    const float *values, int64_t width, const int64_t *rows, int64_t count, float *tile
) {
    const int64_t step = padded(width);
    for (int64_t i = 0; i < count; i++, tile += step) {
        for (int64_t at = step - PAD; at < step; at += LANES) AT(tile + at) = SPLAT(0.0f);
        NAMED(copy)(values + rows[i] * width, width, tile);
    }
}
