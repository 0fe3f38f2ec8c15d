// Package policy tests the NetworkPolicy rules against the kernel, with network namespaces for pods.
package policy
