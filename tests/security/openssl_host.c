/* A program that uses OpenSSL itself, and exits while libmuster is in the middle of TLS. */
#include <glob.h>
#include <muster/muster.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#if OPENSSL_VERSION_MAJOR >= 4
#define OPENSSL_atexit(handler) ((void)(handler), puts("no clean-up at exit"))
#endif

static sem_t busy;
static muster_keys *lasting;

static void *keep_busy(void *argument)
{
    (void)argument;
    for (muster_keys *keys = NULL; muster_connect(NULL, &keys, NULL) == MUSTER_OK;) {
        muster_set(keys, muster_text("key"), muster_text("value"), NULL);
        muster_disconnect(keys);
        sem_post(&busy);
    }
    pause(); /* Ending during OpenSSL's clean-up would be this program's own race. */
    return NULL;
}

/* It runs after OpenSSL's own clean-up, and gives the other thread time to trip over that. */
static void linger(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 20 * 1000 * 1000}, NULL);
}

static bool has_sdk_thread(void)
{
    glob_t threads;
    glob("/proc/self/task/*/comm", 0, NULL, &threads);
    bool found = false;
    for (size_t i = 0; i < threads.gl_pathc && !found; i++) {
        char name[16];
        FILE *file = fopen(threads.gl_pathv[i], "r");
        if (file != NULL) {
            found = fgets(name, sizeof name, file) != NULL && strcmp(name, "muster\n") == 0;
            fclose(file);
        }
    }
    globfree(&threads);
    return found;
}

/* It runs inside OpenSSL's clean-up, where a thread that ends has its state freed twice. */
static void disconnect_late(void)
{
    muster_disconnect(lasting);
    puts(has_sdk_thread() ? "stayed" : "ended");
}

static int connect_and_set(muster_keys **keys)
{
    muster_error error;
    if (muster_connect(NULL, keys, &error) != MUSTER_OK ||
        muster_set(*keys, muster_text("key"), muster_text("value"), &error) != MUSTER_OK) {
        puts(error.message);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    atexit(linger);
    OPENSSL_init_ssl(0, NULL);
    if (argc > 1 && strcmp(argv[1], "late") == 0) {
        OPENSSL_atexit(disconnect_late);
        return connect_and_set(&lasting);
    }
    ERR_raise(ERR_LIB_USER, 42);

    muster_keys *keys = NULL;
    if (connect_and_set(&keys) != EXIT_SUCCESS) {
        return EXIT_FAILURE;
    }
    muster_disconnect(keys);
    while (ERR_peek_error() != 0) {
        printf("error %d\n", ERR_GET_REASON(ERR_get_error()));
    }

    pthread_t thread;
    sem_init(&busy, 0, 0);
    pthread_create(&thread, NULL, keep_busy, NULL);
    return sem_wait(&busy);
}
