/* Prints the addresses that getaddrinfo() finds. The tests build it against musl. */
#include <netdb.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found = NULL;
    char text[64];

    if (argc != 2 || getaddrinfo(argv[1], NULL, &hints, &found))
        return 1;
    for (const struct addrinfo *at = found; at; at = at->ai_next)
        if (!getnameinfo(at->ai_addr, at->ai_addrlen, text, sizeof(text), NULL, 0, NI_NUMERICHOST))
            puts(text);
    freeaddrinfo(found);
    return 0;
}
