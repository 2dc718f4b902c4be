#include "common/files.h"
#include "common/testing.h"
#include "policy/daemon/users.h"

#include <pwd.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>

static sem_t answers; /* that the directory may give */

int stand_in(const char *name, struct passwd *account, char *buffer, size_t size,
             struct passwd **out) __asm__("__wrap_getpwnam_r");

int stand_in(const char *name, struct passwd *account, char *buffer, size_t size,
             struct passwd **out)
{
    sem_wait(&answers);
    (void)snprintf(buffer, size, "%s", name);
    *account = (struct passwd){.pw_name = buffer, .pw_uid = 62000 + *name - 'a'};
    *out = account;
    return 0;
}

static void write_table(const char *text)
{
    assert_ok(file_replace("users", span_of_text(text), 0600));
}

/* It ends with the question still open, as a service that is stopped then would. */
static void the_last_answers_stand_while_the_directory_hangs(void **state)
{
    char folder[] = "users-test-XXXXXX";

    (void)state;
    assert_ok(sem_init(&answers, 0, 0));
    assert_non_null(mkdtemp(folder));
    assert_ok(chdir(folder));
    write_table("*@R accounts\ncarol@R 7 7\n");
    assert_false(users_has("alice@R"));
    assert_true(users_has("carol@R"));

    assert_ok(sem_post(&answers));
    while (!users_still_has("alice@R"))
        sched_yield();
    users_begin_turn();
    assert_true(users_has("alice@R"));
    assert_false(users_has("bob@R"));

    write_table("*@R accounts\ncarol@R 62000 62000 removed\n");
    assert_false(users_still_has("alice@R"));
    assert_ok(unlink("users") || chdir("..") || rmdir(folder));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_last_answers_stand_while_the_directory_hangs),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
