/* Calls one kernel on the job that its standard input holds. See harness.py, which writes that. */
#include <stdint.h>
#include <sys/mman.h>

typedef struct { int64_t data, shape; } argument; /* offsets in the job, and then addresses */
typedef void task(void *closure, int64_t begin, int64_t end, int64_t worker);

typedef struct context {
    void (*parallel_for)(struct context *, task *, void *, int64_t);
    void *pool;
    int64_t threads;
    void *workspace;
    int64_t workspace_bytes;
    void *callback;
    int64_t status, details[4];
} context;

typedef struct {
    int64_t status, details[4];
    int64_t threads, workspace, workspace_bytes, argument_count, region_count;
    argument arguments[]; /* and after them the regions */
} job;

typedef struct { int64_t start, bytes, protection; } region;

int32_t kernel(const argument *, context *);

/* Bochs has no threads, so the workers take turns, the last first. */
static void parallel_for(context *c, task *run, void *closure, int64_t count) {
    for (int64_t worker = c->threads - 1; worker >= 0; worker--) {
        int64_t begin = count * worker / c->threads, end = count * (worker + 1) / c->threads;
        if (begin < end) run(closure, begin, end, worker);
    }
}

int main(void) {
    char *base = mmap(0, 1 << 28, PROT_READ | PROT_WRITE, MAP_SHARED, 0, 0);
    if (base == MAP_FAILED) return 1;
    job *j = (job *)base;
    region *regions = (region *)(j->arguments + j->argument_count);
    for (region *r = regions; r < regions + j->region_count; r++)
        if (mprotect(base + r->start, r->bytes, r->protection)) return 1;
    for (argument *a = j->arguments; a < j->arguments + j->argument_count; a++)
        a->data += (int64_t)base, a->shape += (int64_t)base;
    context c = {parallel_for, 0, j->threads, base + j->workspace, j->workspace_bytes};
    j->status = kernel(j->arguments, &c);
    for (int n = 0; n < 4; n++) j->details[n] = c.details[n];
    return 0;
}
