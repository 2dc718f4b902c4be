/* A file of pins, whose seal is in clear. */
#include "client-module/cache/pin_file.h"
#include "fuzz/fuzz.h"
#include "fuzz/keys.h"

#include <string.h>

int fuzz_one(struct span input)
{
    static struct pin_paths paths;
    struct pin_file file = {0};

    TRY(pin_file_decode(scratch_copy(input), &file));
    touch(file.record);
    TRY(pin_file_open(&file, fuzz_volume()->keyring, &paths));
    EACH_PIN (path, &paths)
        REQUIRE(*path == '/' && path + strlen(path) < paths.bytes + paths.size);
    return 0;
}

void fuzz_prepare(void)
{
    static const char paths[] = "/\0/folder/file";
    struct writer out = scratch_writer(1024);
    struct pin_file file = {FUZZ_PRINCIPAL, FUZZ_PRINCIPAL, .record = span_of_text("record")};
    uint8_t sealed[sizeof paths + SEAL_OVERHEAD_BYTES];

    REQUIRE(pin_file_seal(fuzz_volume()->keyring, span_of(paths, sizeof paths), sealed, &file) ==
            0);
    pin_file_encode(&out, &file);
    seed(&out);
}
