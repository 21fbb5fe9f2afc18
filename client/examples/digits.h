/* A small neural network that reads digits from noisy pictures of 8 by 8 pixels: one hidden layer, with ReLU. This file
 * has what the trainer, the program and the GPU's kernels share. */
#pragma once

enum {
    SIDE = 8,
    PIXELS = SIDE * SIDE,
    HIDDEN = 32,
    DIGITS = 10,
    GUESSES = 3,
};

/* The file of weights. A layer has a row for each output: a weight for each input, then the bias. */
struct weights {
    float first[HIDDEN][PIXELS + 1];
    float second[DIGITS][HIDDEN + 1];
};

/* The likeliest digits, best first. */
struct answer {
    unsigned digits[GUESSES];
    float scores[GUESSES];
};

static inline float neuron(const float *row, const float *inputs, unsigned count)
{
    float sum = row[count];

    for (unsigned i = 0; i < count; i++)
        sum += row[i] * inputs[i];
    return sum;
}

static inline float relu(float value)
{
    return value > 0 ? value : 0;
}

/* The whole network, on the CPU. */
static inline void forward(const struct weights *weights, const float *pixels, float *hidden, float *scores)
{
    for (unsigned i = 0; i < HIDDEN; i++)
        hidden[i] = relu(neuron(weights->first[i], pixels, PIXELS));
    for (unsigned i = 0; i < DIGITS; i++)
        scores[i] = neuron(weights->second[i], hidden, HIDDEN);
}

/* From 0 up to 1. */
static inline float next_random(unsigned *seed)
{
    *seed = *seed * 1664525 + 1013904223;
    return (float)(*seed >> 8) / (1 << 24);
}

/* Draws a random digit at a random place, with noise, and returns it. */
static inline unsigned draw(float *pixels, unsigned *seed)
{
    /* Seven rows of five pixels. */
    static const char *const font[DIGITS] = {"\x0e\x11\x13\x15\x19\x11\x0e", "\x04\x0c\x04\x04\x04\x04\x0e",
                                             "\x0e\x11\x01\x02\x04\x08\x1f", "\x1f\x02\x04\x02\x01\x11\x0e",
                                             "\x02\x06\x0a\x12\x1f\x02\x02", "\x1f\x10\x1e\x01\x01\x11\x0e",
                                             "\x06\x08\x10\x1e\x11\x11\x0e", "\x1f\x01\x02\x04\x08\x08\x08",
                                             "\x0e\x11\x11\x0e\x11\x11\x0e", "\x0e\x11\x11\x0f\x01\x02\x0c"};
    unsigned digit = (unsigned)(next_random(seed) * DIGITS);
    unsigned left = (unsigned)(next_random(seed) * 4);
    unsigned top = (unsigned)(next_random(seed) * 2);

    for (unsigned i = 0; i < PIXELS; i++) {
        unsigned x = i % SIDE - left;
        unsigned y = i / SIDE - top;
        int ink = x < 5 && y < 7 && (font[digit][y] & 16 >> x);

        pixels[i] = (float)ink + next_random(seed) - 0.5F;
    }
    return digit;
}
