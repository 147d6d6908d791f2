/* A program that uses OpenSSL itself, and exits while libmuster is in the middle of TLS. */
#include <muster/muster.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <unistd.h>

static sem_t busy;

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

int main(void)
{
    atexit(linger);
    OPENSSL_init_ssl(0, NULL);
    ERR_raise(ERR_LIB_USER, 42);

    muster_keys *keys = NULL;
    muster_error error;
    if (muster_connect(NULL, &keys, &error) != MUSTER_OK ||
        muster_set(keys, muster_text("key"), muster_text("value"), &error) != MUSTER_OK) {
        puts(error.message);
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
