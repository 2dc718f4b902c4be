#include "tools/walker/walker.h"

#include "common/testing.h"

#include <stdio.h>
#include <string.h>

enum {
    DEPTH = 200000,
    WIDTH = 200,
    THREADS = 4,
};

/* A node is named by one letter. A capital is a directory, and its letter is its id. */
struct tree {
    struct walker walker;
    const char *children['Z' + 1]; /* the root is R */
    const char *fail_at;           /* an event */
    const char *stop_at;
    const char *abandon_at;
    char events[512];
    int alive;
};

struct node {
    struct walker_node base;
    unsigned taken;
};

static int record(struct tree *tree, char kind, struct walker_node *node)
{
    AUTO_FREE char *path = walker_path(node);
    const size_t length = strlen(tree->events);
    const char *event = tree->events + length + 1;

    (void)snprintf(tree->events + length, sizeof tree->events - length, " %c%s", kind, path);
    if (tree->stop_at && strcmp(event, tree->stop_at) == 0)
        walker_stop(node->walker);
    if (tree->abandon_at && strcmp(event, tree->abandon_at) == 0)
        node->parent->abandoned = true;
    return tree->fail_at && strcmp(event, tree->fail_at) == 0 ? -EIO : 0;
}

static int tree_next(void *context, struct walker_node *node, struct walker_node **child)
{
    struct tree *tree = context;
    const char *letters = tree->children[node->parent ? *node->name : 'R'];
    const char name[2] = {letters[((struct node *)node)->taken++]};

    if (*name) {
        *child = walker_child(node, name);
        tree->alive++;
    }
    return 0;
}

static int tree_visit(void *tree, struct walker_node *node)
{
    const uint8_t id[WALKER_ID_BYTES] = {*node->name};
    const int result = *node->name <= 'Z' ? walker_enter(node, id) : 0;

    return record(tree, result == -ELOOP ? '!' : '+', node);
}

static int tree_leave(void *tree, struct walker_node *node)
{
    return record(tree, '-', node);
}

static void tree_clear(void *tree, struct walker_node *node)
{
    (void)node;
    ((struct tree *)tree)->alive--;
}

static const struct walker_ops tree_ops = {sizeof(struct node), tree_next, tree_visit, tree_leave,
                                           tree_clear};

static int walk(struct walker *walker, void *context)
{
    SCOPED(walker_close) struct walker own = *walker;
    AUTO(walker_release) struct walker_node *root = NULL;

    own.context = context;
    root = walker_root(&own, "");
    TRY(walker_enter(root, (uint8_t[WALKER_ID_BYTES]){'R'}));
    return walker_run(&own);
}

static void expect_walk(struct tree tree, int result, const char *events)
{
    tree.alive = 1;
    assert_int_equal(walk(&tree.walker, &tree), result);
    assert_string_equal(tree.events + 1, events);
    assert_int_equal(tree.alive, 0);
}

static struct tree plain_tree(void)
{
    return (struct tree){WALKER(.ops = &tree_ops),
                         .children = {['R'] = "aAB", ['A'] = "Cb", ['B'] = "c", ['C'] = ""}};
}

static void test_order(void **state)
{
    struct tree tree = plain_tree();

    (void)state;
    expect_walk(tree, 0, "+/a +/A +/A/C -/A/C +/A/b -/A +/B +/B/c -/B -/");
    tree.walker.breadth_first = true;
    expect_walk(tree, 0, "+/a +/A +/B -/ +/A/C +/A/b -/A +/B/c -/B -/A/C");
}

static void test_a_cycle_and_a_directory_with_two_names(void **state)
{
    struct tree tree = {WALKER(.ops = &tree_ops),
                        .children = {['R'] = "AB", ['A'] = "B", ['B'] = "RB"}};

    (void)state;
    expect_walk(tree, 0, "+/A +/A/B !/A/B/R !/A/B/B -/A/B -/A +/B !/B/R !/B/B -/B -/");
    tree.walker.enters_once = true;
    expect_walk(tree, 0, "+/A +/A/B !/A/B/R !/A/B/B -/A/B -/A !/B -/");
}

static void test_an_id_that_is_open_elsewhere_is_no_cycle(void **state)
{
    struct tree tree = {WALKER(.ops = &tree_ops, .breadth_first = true),
                        .children = {['R'] = "AB", ['A'] = "B", ['B'] = ""}};

    (void)state;
    expect_walk(tree, 0, "+/A +/B -/ +/A/B -/A -/B -/A/B");
}

static void test_ending_early(void **state)
{
    struct tree tree = plain_tree();

    (void)state;
    tree.abandon_at = "-/A/C";
    expect_walk(tree, 0, "+/a +/A +/A/C -/A/C +/B +/B/c -/B -/");
    tree.fail_at = "-/B";
    expect_walk(tree, -EIO, "+/a +/A +/A/C -/A/C +/B +/B/c -/B");
    tree.fail_at = "+/A/C";
    expect_walk(tree, -EIO, "+/a +/A +/A/C");
    tree.stop_at = "+/A";
    expect_walk(tree, 0, "+/a +/A");
}

static void test_paths(void **state)
{
    struct tree tree = plain_tree();
    char end[16];

    (void)state;
    tree.walker.context = &tree;
    AUTO(walker_release) struct walker_node *root = walker_root(&tree.walker, "/top");
    AUTO(walker_release) struct walker_node *file = walker_child(root, "file");
    AUTO(walker_release) struct walker_node *part = walker_child(file, "");

    for (size_t size = 2; size <= sizeof end; size++) {
        const char *whole = "/top/file";

        walker_path_end(part, end, size);
        assert_string_equal(end, size > strlen(whole) ? whole : strchr(whole, 0) - (size - 1));
    }
}

/* Every node above `depth` has `width` children. */
struct even_tree {
    unsigned depth;
    unsigned width;
    unsigned fail_at; /* the number of a visit */
    pthread_barrier_t *barrier;
    atomic_uint visited, left, cleared;
    atomic_uint most_alive;
};

static int even_next(void *context, struct walker_node *node, struct walker_node **child)
{
    const struct even_tree *tree = context;

    if (((struct node *)node)->taken++ < tree->width)
        *child = walker_child(node, "d");
    return 0;
}

static int even_visit(void *context, struct walker_node *node)
{
    struct even_tree *tree = context;
    const unsigned number = ++tree->visited;
    const int alive = (int)(number - tree->cleared);
    uint8_t id[WALKER_ID_BYTES] = {0};

    if (alive > (int)tree->most_alive)
        tree->most_alive = alive;
    if (tree->barrier && number <= THREADS)
        pthread_barrier_wait(tree->barrier);
    if (number == tree->fail_at)
        return -EIO;
    memcpy(id + 1, &number, sizeof number);
    return node->path_length < tree->depth * strlen("/d") ? walker_enter(node, id) : 0;
}

static int even_leave(void *tree, struct walker_node *node)
{
    (void)node;
    ((struct even_tree *)tree)->left++;
    return 0;
}

static void even_clear(void *tree, struct walker_node *node)
{
    (void)node;
    ((struct even_tree *)tree)->cleared++;
}

static const struct walker_ops even_ops = {sizeof(struct node), even_next, even_visit, even_leave,
                                           even_clear};

static void test_a_great_depth(void **state)
{
    struct walker walker = WALKER(.ops = &even_ops);
    struct even_tree whole = {DEPTH, .width = 1};
    struct even_tree failing = {DEPTH, 1, .fail_at = DEPTH};

    (void)state;
    assert_ok(walk(&walker, &whole));
    assert_int_equal(whole.visited, DEPTH);
    assert_int_equal(whole.left, DEPTH);
    assert_int_equal(walk(&walker, &failing), -EIO);
    assert_int_equal(failing.left, 0);
    assert_int_equal(failing.cleared, DEPTH + 1);
}

/* The barrier opens only if all the threads visit at once. */
static void test_threads(void **state)
{
    struct walker walker = WALKER(.ops = &even_ops, .extra_threads = THREADS - 1);
    pthread_barrier_t barrier;
    struct even_tree whole = {2, WIDTH, .barrier = &barrier};
    struct even_tree endless = {2, UINT32_MAX, .fail_at = 1000};

    (void)state;
    assert_ok(pthread_barrier_init(&barrier, NULL, THREADS));
    assert_ok(walk(&walker, &whole));
    pthread_barrier_destroy(&barrier);
    assert_int_equal(whole.visited, WIDTH + WIDTH * WIDTH);
    assert_int_equal(whole.left, 1 + WIDTH);
    assert_int_equal(whole.cleared, whole.visited + 1);
    assert_in_range(whole.most_alive, 1, WIDTH + THREADS);

    assert_int_equal(walk(&walker, &endless), -EIO);
    assert_int_equal(endless.cleared, endless.visited + 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_order),
        cmocka_unit_test(test_a_cycle_and_a_directory_with_two_names),
        cmocka_unit_test(test_an_id_that_is_open_elsewhere_is_no_cycle),
        cmocka_unit_test(test_ending_early),
        cmocka_unit_test(test_paths),
        cmocka_unit_test(test_a_great_depth),
        cmocka_unit_test(test_threads),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
