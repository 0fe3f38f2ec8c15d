// Package bench runs imgbuild and a peer in turn on the same work, for 'make bench'. It reports
// medians and ratios, and fails only if the work does.
package bench
