/* Read records from standard input and write the outputs to standard output. */
#include <stdio.h>

#include "entry.h"

int main(void) {
    struct record record;
    int32_t words[WORD_COUNT];
    while (fread(&record, sizeof record, 1, stdin) == 1) {
        entry(&record, words);
        fwrite(words, sizeof words, 1, stdout);
    }
    return 0;
}
