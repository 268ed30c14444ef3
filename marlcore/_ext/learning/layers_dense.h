/* A stack of linear layers, each of which may be normalised and rectified. */

TARGET MC_INLINE float NAMED(total)(vec values) {
    float lanes[LANES];
    AT(lanes) = values;
    _Pragma("GCC unroll 4") for (int half = LANES / 2; half; half /= 2)
        for (int lane = 0; lane < half; lane++) lanes[lane] += lanes[lane + half];
    return lanes[0];
}

/* Standardises `normal` in place, and writes the row's outputs. Returns the inverse spread. */
TARGET MC_INLINE float NAMED(normalise)(const dense_layer *layer, float *normal, float *values) {
    const int64_t size = layer->linear.outputs, width = padded(size);
    vec sum = SPLAT(0.0f), squares = SPLAT(0.0f);
    for (int64_t at = 0; at < width; at += LANES) sum += AT(normal + at);
    const float mean = NAMED(total)(sum) / size;
    for (int64_t at = size; at < width; at++) normal[at] = mean;
    for (int64_t at = 0; at < width; at += LANES) {
        vec centred = AT(normal + at) - mean;
        squares = MULTIPLY_ADD(centred, centred, squares);
    }
    const float inverse = 1 / sqrtf(NAMED(total)(squares) / size + 1e-5f); /* torch's epsilon */
    for (int64_t at = 0; at < width; at += LANES) {
        vec value = AT(normal + at) = (AT(normal + at) - mean) * inverse;
        value = MULTIPLY_ADD(value, AT(layer->gain + at), AT(layer->shift + at));
        AT(values + at) = layer->rectifies ? WHERE(~(value < 0), value) : value;
    }
    return inverse;
}

/* Turns a row's gradient by the normalisation's outputs into that by its inputs. */
TARGET MC_INLINE void NAMED(through_norm)(const dense_layer *layer, int64_t row, float *slope) {
    const int64_t size = layer->linear.outputs, width = padded(size);
    const float *normal = layer->normal + row * width;
    vec sum = SPLAT(0.0f), along = SPLAT(0.0f);
    for (int64_t at = 0; at < width; at += LANES) {
        vec by_output = AT(slope + at), scaled = by_output * AT(layer->gain + at);
        AT(layer->shift_gradient + at) += by_output;
        AT(layer->gain_gradient + at) += by_output * AT(normal + at);
        sum += AT(slope + at) = scaled;
        along = MULTIPLY_ADD(scaled, AT(normal + at), along);
    }
    const float mean = NAMED(total)(sum) / size, mean_along = NAMED(total)(along) / size;
    for (int64_t at = 0; at < width; at += LANES)
        AT(slope + at) = (AT(slope + at) - mean - AT(normal + at) * mean_along) * layer->inverse[row];
}

TARGET static void NAMED(dense_forward)(const dense_pass *pass, float *outputs) {
    const dense_layer *last = pass->layers + pass->depth - 1;
    for (int64_t first = 0; first < pass->count; first += TILE_ROWS) {
        const int64_t count = rows_of_tile(pass->count - first), *rows = pass->rows + first;
        int64_t step = pass->layers->linear.inputs;
        const float *below = NAMED(side_by_side)(pass->inputs, step, rows, count, pass->tiles[0]);
        for (const dense_layer *layer = pass->layers; layer <= last; layer++) {
            const int64_t width = padded(layer->linear.outputs), start = layer->keeps ? first : 0;
            float *values = layer->values + start * width;
            if (layer->gain) {
                float *normal = layer->normal + start * width;
                NAMED(apply)(&layer->linear, below, step, count, 0, normal);
                for (int64_t i = 0; i < count; i++)
                    layer->inverse[start + i] =
                        NAMED(normalise)(layer, normal + i * width, values + i * width);
            } else {
                NAMED(apply)(&layer->linear, below, step, count, layer->rectifies, values);
            }
            below = values, step = width;
        }
        NAMED(scatter)(below, last->linear.outputs, rows, count, outputs);
    }
}

TARGET static void NAMED(dense_backward)(
    const dense_pass *pass, const float *by_outputs, float *by_inputs
) {
    const dense_layer *last = pass->layers + pass->depth - 1;
    const int64_t inputs = pass->layers->linear.inputs, last_width = padded(last->linear.outputs);
    for (int64_t first = 0; first < pass->count; first += TILE_ROWS) {
        const int64_t count = rows_of_tile(pass->count - first), *rows = pass->rows + first;
        float *slope = pass->tiles[1], *spare = pass->tiles[2];
        NAMED(gather)(by_outputs, last->linear.outputs, rows, count, slope);
        if (last->rectifies)
            for (int64_t at = 0; at < count * last_width; at += LANES)
                AT(slope + at) = WHERE(AT(last->values + first * last_width + at) > 0, AT(slope + at));
        for (int64_t index = pass->depth - 1; index >= 0; index--) {
            const dense_layer *layer = pass->layers + index;
            if (layer->gain)
                for (int64_t i = 0; i < count; i++)
                    NAMED(through_norm)(layer, first + i, slope + i * padded(layer->linear.outputs));
            const int64_t step = index ? padded(layer->linear.inputs) : inputs;
            const float *below = index
                ? layer[-1].values + first * step
                : NAMED(side_by_side)(pass->inputs, inputs, rows, count, pass->tiles[0]);
            const float *gate = index && layer[-1].rectifies ? below : NULL;
            NAMED(differentiate)(&layer->linear, below, step, count, slope, gate, 0, spare);
            float *used = slope;
            slope = spare, spare = used;
        }
        if (by_inputs) NAMED(scatter)(slope, inputs, rows, count, by_inputs);
    }
}
