#include <stdio.h>

#include "rows.h"

/* Calls one library with 1 row and with 3, and prints each result. */
int main(void) {
    float x[6] = {1, 2, 3, 4, 5, 6}, y[12];
    for (int64_t rows = 1; rows <= 3; rows += 2) {
        int64_t given[] = {rows, 2}, wanted[] = {2 * rows, 2};
        te_argument arguments[] = {{x, given}, {y, wanted}};
        if (te_rows_run(arguments, NULL) != TE_OK) return 1;
        for (int64_t i = 0; i < 4 * rows; i++) printf("%g ", y[i]);
        puts("");
    }
    return 0;
}
