#include "broker/budget.h"

#include <malloc.h>
#include <sys/param.h>
#include <sys/resource.h>

#define MIB (1UL << 20)
#define MEMORY_MAX (256 * MIB)
/* What is under way at each of these must fit below the next, however its readers stop. */
#define HIGH_FROM (96 * MIB)
#define FULL_FROM (168 * MIB)
#define EXCESS_FROM (200 * MIB)
#define EXTENT_MAX (224 * MIB) /* with the gaps between what is in use */
#define GAPS_WANTED (16 * MIB)
#define MEASURE_EVERY_NS (NS_PER_S / 50)

#define WINDOWS_MAX (32 * MIB)
#define WINDOW_SHARES 16

/* Each client has a socket, a look-up, and a server of its own, beside two of the places. */
#define DESCRIPTORS_OF_CLIENT 5
#define DESCRIPTORS_OWN 32
#define DESCRIPTORS_MAX (DESCRIPTORS_OWN + DESCRIPTORS_OF_CLIENT * CLIENTS_MAX)

struct budget budget = {CLIENTS_MAX, PLACES_MAX, PLACES_MAX + CLIENTS_MAX, PRESSURE_NONE};

static char *heap_start;
static size_t windows_left = WINDOWS_MAX;

void budget_start(void)
{
    struct rlimit descriptors = {0};

    /* Buffers come and go with each read, and must not go back to the kernel each time. */
    mallopt(M_TRIM_THRESHOLD, MIB);
    mallopt(M_MXFAST, 0);
    mallopt(M_MMAP_MAX, 0); /* so that the heap's end tells all */
    heap_start = sbrk(0);
    /* Lowering this fails only where it is lower already. */
    setrlimit(RLIMIT_DATA, &(struct rlimit){MEMORY_MAX, MEMORY_MAX});
    getrlimit(RLIMIT_NOFILE, &descriptors);
    descriptors.rlim_cur = descriptors.rlim_max = MIN(descriptors.rlim_max, DESCRIPTORS_MAX);
    setrlimit(RLIMIT_NOFILE, &descriptors);
    budget.clients = (descriptors.rlim_max - DESCRIPTORS_OWN) / DESCRIPTORS_OF_CLIENT;
    budget.places = 2 * budget.clients;
    budget.servers = budget.places + budget.clients;
}

/* mallinfo2() goes through all free blocks. But the limit comes nearer only as the heap grows. */
enum pressure budget_measure(bool is_exact)
{
    static size_t last_extent, excess_from;
    static uint64_t last_ns;
    size_t extent = heap_start ? (size_t)((char *)sbrk(0) - heap_start) : 0;
    bool has_grown = extent > last_extent;

    last_extent = extent;
    if (extent < HIGH_FROM)
        return budget.pressure = PRESSURE_NONE;
    if (!is_exact && !has_grown && boot_ns() - last_ns < MEASURE_EVERY_NS)
        return budget.pressure;
    size_t used = mallinfo2().uordblks;

    last_ns = boot_ns();
    /* The gaps that it has are too small, so it must make more. */
    if (extent <= EXTENT_MAX || has_grown)
        excess_from = extent <= EXTENT_MAX ? EXCESS_FROM
                                           : MIN(EXCESS_FROM, used - MIN(used / 2, GAPS_WANTED));
    return budget.pressure =
               used >= excess_from ? PRESSURE_EXCESS : (used >= HIGH_FROM) + (used >= FULL_FROM);
}

/* A share of what is left, so that streams which have stopped never hold it all. */
size_t budget_widen(size_t had, size_t wanted)
{
    size_t share = MIN(wanted, (windows_left + had) / WINDOW_SHARES);

    if (share <= 2 * had || budget.pressure != PRESSURE_NONE)
        return had;
    windows_left -= share - had;
    return share;
}

void budget_narrow(size_t had)
{
    windows_left += had;
}
