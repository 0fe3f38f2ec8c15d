// Package daytwo changes, backs up and watches running clusters without SSH. Its tests need the build tags
// "integration" and "e2e".
package daytwo
