// Package enrolment tests who may join, with simulated devices against a real control plane
// in namespaces. Run it as root, after "make build", with "go test -tags integration".
package enrolment
