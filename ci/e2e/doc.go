// Package e2e holds the slow tests: the boot matrix in QEMU, and builds from an empty
// cache. It needs the build tags "integration" and "e2e"; run it with "make e2e".
package e2e
