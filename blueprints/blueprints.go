// Package blueprints holds the blueprints that are built into imgbuild.
package blueprints

import "embed"

// Files holds ROLE.toml for each role, and the examples.
//
//go:embed *.toml examples/*.toml
var Files embed.FS

// Schema is the JSON Schema of a blueprint, which is generated from the types.
//
//go:generate go test ../pkg/blueprint -run TestSchemaIsCurrent -update
//go:embed blueprint.schema.json
var Schema string
