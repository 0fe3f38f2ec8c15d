// Package conformance is "make conformance". It runs Kubernetes' own conformance tests against a lab
// of imgbuild's images, and cri-tools' tests on a node.
package conformance
