// Package ha tests clusters of several control planes, with real etcd, API servers and
// keepalived on nodes in namespaces. The tests need the build tag integration, and root.
package ha
