#include "resolver/resolver.h"

struct resolver resolver;

bool quota_take(struct quota *quota, uint32_t limit, uint64_t period_ns)
{
    if (resolver.now_ns >= quota->ends_ns)
        *quota = (struct quota){.ends_ns = resolver.now_ns + period_ns};
    if (quota->used >= limit)
        return false;
    quota->used++;
    return true;
}

struct event *resolver_watch(int fd, event_callback_fn callback, void *context)
{
    struct event *watch =
        must(event_new(resolver.loop, fd, EV_READ | EV_PERSIST, callback, context));

    if (event_add(watch, NULL) < 0)
        must(NULL); /* epoll is out of memory */
    return watch;
}

void resolver_start_timer(struct event *timer, uint64_t delay_ns)
{
    struct timeval delay = {(time_t)(delay_ns / NS_PER_S), (long)(delay_ns % NS_PER_S / 1000)};

    evtimer_add(timer, &delay);
}
