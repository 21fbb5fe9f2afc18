/* Trains the network of digits.h on the CPU, and writes its weights to a file.  cc -O2 digits_train.c -lm */
#include "digits.h"

#include <err.h>
#include <math.h>
#include <stdio.h>

#define STEPS 20000
#define RATE 0.01F

static void descend(float *row, const float *inputs, unsigned count, float gradient)
{
    for (unsigned i = 0; i < count; i++)
        row[i] -= RATE * gradient * inputs[i];
    row[count] -= RATE * gradient;
}

/* One step of gradient descent on the cross-entropy of the scores' softmax. */
static void learn(struct weights *weights, const float *pixels, unsigned digit)
{
    float hidden[HIDDEN], scores[DIGITS], hidden_gradients[HIDDEN] = {0}, total = 0;

    forward(weights, pixels, hidden, scores);
    for (unsigned i = 0; i < DIGITS; i++)
        total += expf(scores[i]);
    for (unsigned i = 0; i < DIGITS; i++) {
        float gradient = expf(scores[i]) / total - (float)(i == digit);

        for (unsigned j = 0; j < HIDDEN; j++)
            hidden_gradients[j] += gradient * weights->second[i][j];
        descend(weights->second[i], hidden, HIDDEN, gradient);
    }
    for (unsigned i = 0; i < HIDDEN; i++)
        if (hidden[i] > 0)
            descend(weights->first[i], pixels, PIXELS, hidden_gradients[i]);
}

int main(int argc, char **argv)
{
    static struct weights weights;
    float pixels[PIXELS];
    unsigned seed = 1;

    if (argc != 2)
        errx(64, "usage: %s WEIGHTS, a file to write", argv[0]);
    for (unsigned i = 0; i < HIDDEN * PIXELS; i++)
        weights.first[i / PIXELS][i % PIXELS] = (next_random(&seed) - 0.5F) / 2;
    for (unsigned step = 0; step < STEPS; step++)
        learn(&weights, pixels, draw(pixels, &seed));
    FILE *file = fopen(argv[1], "wb");
    if (!file || fwrite(&weights, sizeof(weights), 1, file) != 1 || fclose(file) != 0)
        err(1, "cannot write %s", argv[1]);
    return 0;
}
