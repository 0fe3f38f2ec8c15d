// Package vm holds the one real boot that every change must pass. It needs the build tag
// "integration". The rest of the boot matrix is in ci/e2e.
package vm
