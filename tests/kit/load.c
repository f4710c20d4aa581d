/* This program loads the libraries that its arguments name, as a CUDA program does, and prints a
 * line for each. */
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **names) {
    for (int n = 1; n < count; n++) {
        printf("%s\n", dlopen(names[n], RTLD_NOW) ? "loaded" : dlerror());
    }
    return 0;
}
