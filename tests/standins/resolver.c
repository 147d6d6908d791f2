/*
 * A stand-in for the system's resolver, for LD_PRELOAD. It never asks the network.
 *
 * Each lookup adds a line to the file that STANDIN_LOOKUPS names. Every name resolves to the
 * numeric address in the file that STANDIN_ANSWER names, and none does while that file is missing.
 */
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

#define REPLACES __attribute__((visibility("default")))

static FILE *open_named_by(const char *variable, const char *mode)
{
    const char *path = getenv(variable);
    return path == NULL ? NULL : fopen(path, mode);
}

static void record(const char *name)
{
    FILE *log = open_named_by("STANDIN_LOOKUPS", "ae");
    if (log != NULL) {
        fprintf(log, "%s\n", name);
        fclose(log);
    }
}

REPLACES int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                         struct addrinfo **found)
{
    __typeof__(getaddrinfo) *real = NULL;
    *(void **)&real = dlsym(RTLD_NEXT, "getaddrinfo");
    struct addrinfo numeric = hints == NULL ? (struct addrinfo){0} : *hints;
    numeric.ai_flags |= AI_NUMERICHOST;
    int result = real(name, service, &numeric, found);
    if (result != EAI_NONAME) {
        return result;
    }

    char answer[64] = "";
    FILE *file = open_named_by("STANDIN_ANSWER", "re");
    if (file != NULL) {
        result = fgets(answer, sizeof answer, file) == NULL ? EAI_NONAME : 0;
        fclose(file);
    }
    record(name);
    return result != 0 ? result : real(answer, service, &numeric, found);
}

REPLACES int getnameinfo(const struct sockaddr *address, socklen_t size, char *host,
                         socklen_t host_size, char *service, socklen_t service_size, int flags)
{
    __typeof__(getnameinfo) *real = NULL;
    *(void **)&real = dlsym(RTLD_NEXT, "getnameinfo");
    if (host != NULL && (flags & NI_NUMERICHOST) == 0) {
        record("(reverse)");
        return EAI_AGAIN;
    }
    return real(address, size, host, host_size, service, service_size, flags);
}

REPLACES struct hostent *gethostbyname(const char *name)
{
    record(name);
    return NULL;
}

REPLACES struct hostent *gethostbyaddr(const void *address, socklen_t size, int type)
{
    (void)address;
    (void)size;
    (void)type;
    record("(reverse)");
    return NULL;
}
