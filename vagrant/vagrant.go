// Package vagrant holds the Vagrantfile of a lab.
package vagrant

import _ "embed"

// File is what 'imgbuild lab init' writes.
//
//go:embed Vagrantfile
var File []byte
