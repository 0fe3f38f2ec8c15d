package terminal

import "embed"

// Source is this package's code, for the cache keys of the build stages that run it.
//
//go:embed *.go
var Source embed.FS
