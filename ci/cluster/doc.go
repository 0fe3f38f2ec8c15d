// Package cluster tests real control planes and workers, booted in namespaces. Run it as
// root, after "make build", with "go test -tags integration".
package cluster
