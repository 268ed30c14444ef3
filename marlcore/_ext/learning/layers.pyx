"""Forward and backward passes of dense and recurrent layers. See layers.h."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from marlcore._ext.learning.scratch cimport Scratch, active_rows, blank_elsewhere

cnp.import_array()


cdef extern from "layers.h" nogil:
    enum: TILE_ROWS
    ctypedef struct affine:
        int64_t inputs, outputs
        const float* weight
        const float* bias
        const float* transposed
        float* weight_gradient
        float* bias_gradient
    ctypedef struct dense_layer:
        affine linear
        int rectifies, keeps
        const float* gain
        const float* shift
        float* gain_gradient
        float* shift_gradient
        float* values
        float* normal
        float* inverse
    ctypedef struct dense_pass:
        dense_layer* layers
        int64_t depth, count
        const float* inputs
        const int64_t* rows
        float* tiles[3]
    ctypedef struct gru_pass:
        affine of_input, of_memory
        int64_t size, steps, envs, agents, count
        const float* inputs
        const uint8_t* starts
        const int64_t* rows
        int keeps
        float* gates
        float* recalled
        float* before
        float* tiles[4]
    ctypedef struct layer_kernels:
        void (*dense_forward)(const dense_pass*, float*) noexcept nogil
        void (*dense_backward)(const dense_pass*, const float*, float*) noexcept nogil
        void (*gru_forward)(const gru_pass*, float*, float*) noexcept nogil
        void (*gru_backward)(const gru_pass*, const float*, float*, float*) noexcept nogil
    int64_t padded(int64_t)
    const layer_kernels* best_layer_kernels()


cdef const layer_kernels* kernels = best_layer_kernels()


cdef float* with_padding(Scratch scratch, values, int64_t rows, int64_t width) except NULL:
    """Point to `values`, `[rows, width]`, or to a copy if its rows need padding."""
    cdef float* source = <float*>scratch.data_of(values, cnp.NPY_FLOAT32, rows * width)
    return source if width == padded(width) else padded_copy(scratch, source, rows, width)


cdef float* padded_copy(Scratch scratch, float* source, int64_t rows, int64_t width) except NULL:
    cdef float* copy = scratch.zeros(rows * padded(width))
    cdef int64_t row
    for row in range(rows):
        memcpy(copy + row * padded(width), source + row * width, width * sizeof(float))
    return copy


cdef cnp.ndarray without_padding(const float* values, tuple shape, int64_t width):
    """Copy padded rows of that `width` into a new array."""
    cdef cnp.ndarray out = np.empty(shape, np.float32)
    cdef int64_t row
    for row in range(cnp.PyArray_SIZE(out) // width):
        memcpy(<float*>out.data + row * width, values + row * padded(width), width * sizeof(float))
    return out


cdef int ready_backward(Scratch scratch, affine* layer, bint goes_down) except -1:
    cdef int64_t row, column, width = padded(layer.outputs), height = padded(layer.inputs)
    cdef float* transposed = NULL
    layer.weight_gradient = scratch.zeros(layer.inputs * width)
    layer.bias_gradient = scratch.zeros(width)
    if goes_down:
        transposed = scratch.zeros(layer.outputs * height)
        for column in range(layer.outputs):
            for row in range(layer.inputs):
                transposed[column * height + row] = layer.weight[row * width + column]
    layer.transposed = transposed
    return 0


@cython.final
cdef class DensePass:
    """Takes the `alive` rows of `inputs`, `[..., width]`, through layers. The rest give zeros.

    Each of `layers` is `(weight [inputs, outputs], bias, gain, shift, rectifies)`, where `gain`
    and `shift` are None unless it is normalised. `keeps` allows `backward`.
    """

    cdef dense_pass job
    cdef Scratch scratch
    cdef cnp.ndarray rows
    cdef tuple lead
    cdef int64_t all_rows
    cdef bint keeps

    def __init__(self, cnp.ndarray inputs not None, alive, list layers not None, bint keeps):
        cdef Scratch scratch = Scratch()
        cdef dense_layer* layer
        cdef int64_t index, room, width, widest
        if not layers or not inputs.ndim or not inputs.shape[inputs.ndim - 1]:
            raise ValueError("a pass needs a layer, and rows of one input or more")
        widest = width = inputs.shape[inputs.ndim - 1]
        self.scratch, self.lead, self.keeps = scratch, np.shape(inputs)[:inputs.ndim - 1], keeps
        self.all_rows = cnp.PyArray_SIZE(inputs) // width
        self.rows = active_rows(alive, self.all_rows)
        self.job.inputs = <float*>scratch.data_of(inputs, cnp.NPY_FLOAT32, self.all_rows * width)
        self.job.rows, self.job.count = <int64_t*>self.rows.data, len(self.rows)
        self.job.depth = len(layers)
        self.job.layers = <dense_layer*>scratch.zeros(len(layers) * sizeof(dense_layer) // 4)
        for index, (weight, bias, gain, shift, rectifies) in enumerate(layers):
            if len(weight) != width or not len(bias):
                raise ValueError(f"a layer for {len(weight)} inputs was given {width}")
            layer = self.job.layers + index
            layer.linear.inputs, layer.linear.outputs = width, len(bias)
            layer.linear.weight = with_padding(scratch, weight, width, len(bias))
            width, widest = len(bias), max(widest, len(bias))
            layer.linear.bias, layer.rectifies = with_padding(scratch, bias, 1, width), rectifies
            layer.keeps = keeps and (index + 1 < len(layers) or rectifies or gain is not None)
            room = self.job.count if layer.keeps else min(self.job.count, TILE_ROWS)
            layer.values = scratch.floats(room * padded(width))
            if gain is not None:
                layer.gain = with_padding(scratch, gain, 1, width)
                layer.shift = with_padding(scratch, shift, 1, width)
                layer.normal = scratch.floats(room * padded(width))
                layer.inverse = scratch.floats(room)
        for index in range(3 if keeps else 1):
            self.job.tiles[index] = scratch.floats(min(self.job.count, TILE_ROWS) * padded(widest))

    def forward(self):
        """Return float32 `[..., outputs]`."""
        cdef int64_t width = self.job.layers[self.job.depth - 1].linear.outputs
        cdef cnp.ndarray outputs = blank_elsewhere(self.lead, width, self.rows)
        with nogil:
            kernels.dense_forward(&self.job, <float*>outputs.data)
        return outputs

    def backward(self, by_outputs, bint reaches_inputs):
        """Return the gradients by the inputs, or None, and by each array of the layers."""
        if not self.keeps:
            raise RuntimeError("this pass has kept nothing to differentiate")
        cdef Scratch scratch = Scratch()
        cdef dense_layer* layer = self.job.layers + self.job.depth - 1
        cdef int64_t index, width = layer.linear.outputs
        cdef float* slope = <float*>scratch.data_of(
            by_outputs, cnp.NPY_FLOAT32, self.all_rows * width)
        cdef cnp.ndarray by_inputs = None
        cdef float* below = NULL
        if reaches_inputs:
            by_inputs = blank_elsewhere(self.lead, self.job.layers.linear.inputs, self.rows)
            below = <float*>by_inputs.data
        for index in range(self.job.depth):
            layer = self.job.layers + index
            ready_backward(scratch, &layer.linear, index > 0 or reaches_inputs)
            if layer.gain != NULL:
                layer.gain_gradient = scratch.zeros(padded(layer.linear.outputs))
                layer.shift_gradient = scratch.zeros(padded(layer.linear.outputs))
        with nogil:
            kernels.dense_backward(&self.job, slope, below)
        cdef list gradients = [by_inputs]
        for index in range(self.job.depth):
            layer = self.job.layers + index
            width = layer.linear.outputs
            gradients.append(
                without_padding(layer.linear.weight_gradient, (layer.linear.inputs, width), width))
            gradients.append(without_padding(layer.linear.bias_gradient, (width,), width))
            if layer.gain != NULL:
                gradients.append(without_padding(layer.gain_gradient, (width,), width))
                gradients.append(without_padding(layer.shift_gradient, (width,), width))
        return gradients


@cython.final
cdef class GruPass:
    """Takes `inputs`, `[time, env, agent, width]`, through a GRU.

    An agent's memory is cleared where its env `starts`, `[time, env]`, and moves on only where it
    is `alive`. `weights` are the inputs' weight `[width, 3 * size]` and bias, and the memory's.
    """

    cdef gru_pass job
    cdef Scratch scratch
    cdef cnp.ndarray rows
    cdef tuple lead

    def __init__(
        self, cnp.ndarray inputs not None, alive, starts, list weights not None, bint keeps
    ):
        cdef Scratch scratch = Scratch()
        cdef gru_pass* job = &self.job
        if inputs.ndim != 4 or len(weights) != 4 or not inputs.shape[3] or not len(weights[2]):
            raise ValueError(f"a GRU takes [time, env, agent, inputs], not {np.shape(inputs)}")
        job.steps, job.envs, job.agents = inputs.shape[0], inputs.shape[1], inputs.shape[2]
        job.size, job.keeps = len(weights[2]), keeps
        self.scratch, self.lead = scratch, np.shape(inputs)[:3]
        self.rows = active_rows(alive, job.steps * job.envs * job.agents)
        job.rows, job.count = <int64_t*>self.rows.data, len(self.rows)
        job.inputs = <float*>scratch.data_of(inputs, cnp.NPY_FLOAT32, cnp.PyArray_SIZE(inputs))
        job.starts = <uint8_t*>scratch.data_of(starts, cnp.NPY_BOOL, job.steps * job.envs)
        self.take_weights(&job.of_input, inputs.shape[3], weights[0], weights[1])
        self.take_weights(&job.of_memory, job.size, weights[2], weights[3])
        cdef int64_t index, width = padded(job.size), tile = min(job.count, TILE_ROWS)
        cdef int64_t room = job.count if keeps else tile
        job.gates = scratch.floats(room * 3 * width)
        job.recalled, job.before = scratch.floats(room * width), scratch.floats(room * width)
        for index in range(4 if keeps else 2):
            job.tiles[index] = scratch.floats(tile * max(3 * width, padded(inputs.shape[3])))

    cdef int take_weights(self, affine* layer, int64_t inputs, weight, bias) except -1:
        layer.inputs, layer.outputs = inputs, 3 * padded(self.job.size)
        layer.weight = with_padding(self.scratch, weight, 3 * inputs, self.job.size)
        layer.bias = with_padding(self.scratch, bias, 3, self.job.size)
        return 0

    cdef float* working_memory(self, Scratch scratch, memory) except NULL:
        cdef int64_t slots = self.job.envs * self.job.agents, size = self.job.size
        cdef float* given = <float*>scratch.data_of(memory, cnp.NPY_FLOAT32, slots * size)
        return padded_copy(scratch, given, slots, size)

    def forward(self, memory):
        """Return each step's outputs, and the last memory `[env, agent, size]`."""
        cdef Scratch scratch = Scratch()
        cdef int64_t size = self.job.size
        cdef float* working = self.working_memory(scratch, memory)
        cdef cnp.ndarray outputs = blank_elsewhere(self.lead, size, self.rows)
        with nogil:
            kernels.gru_forward(&self.job, working, <float*>outputs.data)
        return outputs, without_padding(working, (*self.lead[1:], size), size)

    def backward(self, by_outputs, by_memory, bint reaches_inputs):
        """Return the gradients by the inputs, or None, by the first memory and by the weights."""
        if not self.job.keeps:
            raise RuntimeError("this pass has kept nothing to differentiate")
        cdef Scratch scratch = Scratch()
        cdef gru_pass* job = &self.job
        cdef int64_t size = job.size, inputs = job.of_input.inputs
        cdef float* slope = <float*>scratch.data_of(
            by_outputs, cnp.NPY_FLOAT32, job.steps * job.envs * job.agents * size)
        cdef float* working = self.working_memory(scratch, by_memory)
        cdef cnp.ndarray by_inputs = None
        cdef float* below = NULL
        if reaches_inputs:
            by_inputs = blank_elsewhere(self.lead, inputs, self.rows)
            below = <float*>by_inputs.data
        ready_backward(scratch, &job.of_input, reaches_inputs)
        ready_backward(scratch, &job.of_memory, True)
        with nogil:
            kernels.gru_backward(job, slope, working, below)
        return [
            by_inputs,
            without_padding(working, (*self.lead[1:], size), size),
            without_padding(job.of_input.weight_gradient, (inputs, 3 * size), size),
            without_padding(job.of_input.bias_gradient, (3 * size,), size),
            without_padding(job.of_memory.weight_gradient, (size, 3 * size), size),
            without_padding(job.of_memory.bias_gradient, (3 * size,), size),
        ]
