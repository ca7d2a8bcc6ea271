/* Loads the library privately, uses it and unloads it, twice, from threads that then end. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <trimtab.h>

static int use(const char *path) {
    int (*create)(trimtab_agent **, const char *, const char *, int, int);
    trimtab_agent *agent;
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) return -1;
    *(void **)&create = dlsym(library, "trimtab_agent_create");
    int status = create(&agent, "agent.yaml", NULL, TRIMTAB_NO_COMM, 0);
    dlclose(library);
    return status;
}

static int statuses[2], uses;

static void *in_thread(void *path) {
    statuses[uses++] = use(path);
    return NULL;
}

int main(int argc, char **argv) {
    for (int i = 0; i < 2; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, in_thread, argv[argc - 1]);
        pthread_join(thread, NULL);
    }
    printf("%d %d\n", statuses[0], statuses[1]);
    return 0;
}
