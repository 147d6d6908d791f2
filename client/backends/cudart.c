/* Finds and loads the CUDA runtime that goes with the loaded NCCL. */
#include <ctype.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/cuda.h"
#include "backends/library.h"

static const struct symbol SYMBOLS[] = {
    REQUIRED_SYMBOL(struct cuda, device_count, "cudaGetDeviceCount"),
    REQUIRED_SYMBOL(struct cuda, set_device, "cudaSetDevice"),
    REQUIRED_SYMBOL(struct cuda, bus_id, "cudaDeviceGetPCIBusId"),
    REQUIRED_SYMBOL(struct cuda, allocate, "cudaMalloc"),
    REQUIRED_SYMBOL(struct cuda, release, "cudaFree"),
    REQUIRED_SYMBOL(struct cuda, copy, "cudaMemcpyAsync"),
    REQUIRED_SYMBOL(struct cuda, synchronize, "cudaDeviceSynchronize"),
    REQUIRED_SYMBOL(struct cuda, stream_create, "cudaStreamCreateWithFlags"),
    REQUIRED_SYMBOL(struct cuda, stream_query, "cudaStreamQuery"),
    REQUIRED_SYMBOL(struct cuda, stream_destroy, "cudaStreamDestroy"),
    REQUIRED_SYMBOL(struct cuda, error_string, "cudaGetErrorString"),
};

/* No call tells which CUDA an NCCL was built for, but its banner does: "2.28.9+cuda13.0". */
static int major_in_banner(const char *bytes, size_t size)
{
    static const char MARK[] = "+cuda";
    const char *end = bytes + size;
    for (const char *at = bytes; (at = memmem(at, (size_t)(end - at), MARK, strlen(MARK)));) {
        at += strlen(MARK);
        if (end - at > 2 && isdigit((uint8_t)at[0]) && isdigit((uint8_t)at[1]) && at[2] == '.') {
            return (at[0] - '0') * 10 + (at[1] - '0');
        }
    }
    return 0;
}

/* Returns 0 if unknown. The banner is in the first few megabytes, and only those are read. */
static int major_of(const char *nccl_file)
{
    int fd = open(nccl_file, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return 0;
    }
    struct stat file;
    size_t size = fstat(fd, &file) == 0 ? (size_t)file.st_size : 0;
    void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    close(fd);
    if (bytes == MAP_FAILED) {
        return 0;
    }
    int major = major_in_banner(bytes, size);
    munmap(bytes, size);
    return major;
}

static muster_status load(const struct library *runtime, struct cuda *cuda, muster_error *error)
{
    muster_status status = library_load(runtime, cuda, error);
    cuda->file = status == MUSTER_OK ? library_file(runtime, cuda) : NULL;
    return status;
}

muster_status cudart_load(struct cuda *cuda, const char *nccl_file, muster_error *error)
{
    const struct library any = {
        .title = "the CUDA runtime",
        .variable = "MUSTER_CUDA_LIBRARY",
        .files = {"libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0", "libcudart.so"},
        .wheel_folders = {"cuda_runtime/lib", "cu13/lib"},
        .beside = nccl_file,
        .symbols = SYMBOLS,
        .symbol_count = LENGTH(SYMBOLS),
    };
    int major = major_of(nccl_file);
    if (major == 0) {
        return load(&any, cuda, error);
    }
    struct phrase file = phrase_of(major == 11 ? "libcudart.so.%d.0" : "libcudart.so.%d", major);
    struct phrase wheel =
        phrase_of(major < 13 ? "nvidia-cuda-runtime-cu%d" : "'nvidia-cuda-runtime==%d.*'", major);
    struct phrase folder = phrase_of("cu%d/lib", major);
    struct library same = any;
    same.files[0] = file.chars;
    same.files[1] = NULL;
    same.wheel = wheel.chars;
    same.wheel_folders[1] = folder.chars;
    /*
     * A driver that suits NCCL suits the runtime of the same major version, so that is tried first.
     * NCCL has its own runtime linked in, so another version may work too.
     */
    muster_error cause;
    return load(&same, cuda, &cause) == MUSTER_OK || load(&any, cuda, NULL) == MUSTER_OK
               ? MUSTER_OK
               : error_copy(error, &cause);
}
