// Package blueprints holds the blueprints that are built into imgbuild.
package blueprints

import "embed"

// Files holds ROLE.toml for each role, and the examples.
//
//go:embed *.toml examples/*.toml
var Files embed.FS
