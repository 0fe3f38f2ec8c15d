// Package codedigest digests the code that a function can run. A slow stage has that digest in its cache key, so it is
// made again when its own code changes, and not after any other edit.
//
// The digest follows names, from declaration to declaration. So no file is listed, and neither comments nor the
// place of a declaration count.
package codedigest

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"imgbuild/internal/text/problem"
)

// Package is the source of one package of this program.
type Package struct {
	// Member is any function of the package. It gives the import path.
	Member any
	// Files are its Go files, and all that they embed.
	Files fs.FS
}

// Code is the source of several packages, by import path.
type Code map[string]*source

// Read parses the packages.
func Read(packages ...Package) (Code, error) {
	code := Code{}
	for _, pkg := range packages {
		parsed, err := parse(pkg.Files)
		if err != nil {
			return nil, err
		}
		code[symbolOf(pkg.Member).pkg] = parsed
	}
	return code, nil
}

// symbol is a name at the top level of a package.
type symbol struct{ pkg, name string }

// symbolOf names a function, or the type of any other value.
func symbolOf(value any) symbol {
	kind := reflect.TypeOf(value)
	if kind.Kind() != reflect.Func {
		name, _, _ := strings.Cut(kind.Name(), "[")
		return symbol{kind.PkgPath(), name}
	}
	full := runtime.FuncForPC(reflect.ValueOf(value).Pointer()).Name()
	lastFolder := strings.LastIndex(full, "/") + 1
	pkg, name, _ := strings.Cut(full[lastFolder:], ".")
	return symbol{full[:lastFolder] + pkg, name}
}

// Digest covers the roots, which are named functions or values of named types, and all that they refer to: functions,
// types with their methods, constants, variables, embedded files, and the versions of Go and of other modules.
// It fails if a root can reach a package of this program that Read did not get.
func (c Code) Digest(roots ...any) (string, error) {
	var symbols []symbol
	for _, root := range roots {
		symbols = append(symbols, symbolOf(root))
	}
	return c.digest(symbols...)
}

func (c Code) digest(queue ...symbol) (string, error) {
	texts := map[string]bool{runtime.Version(): true}
	seen := map[symbol]bool{}
	for ; len(queue) > 0; queue = queue[1:] {
		next := queue[0]
		if seen[next] {
			continue
		}
		seen[next] = true
		pkg, known := c[next.pkg]
		switch {
		case !known && topFolder(next.pkg) == topFolder(symbolOf(Read).pkg):
			return "", problem.Errorf("a cached stage uses %s.%s", next.pkg, next.name).
				WithRemedy("embed that package's Go files, and pass them to recipe.Read")
		case !known:
			texts[moduleOf(next.pkg)] = true
			continue
		case len(pkg.declarations[next.name]) == 0:
			return "", fmt.Errorf("the source of %s does not declare %s", next.pkg, next.name)
		}
		for _, declared := range pkg.declarations[next.name] {
			text, err := pkg.text(declared)
			if err != nil {
				return "", err
			}
			texts[text] = true
			queue = append(queue, pkg.references(declared, next.pkg)...)
		}
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", slices.Sorted(maps.Keys(texts))))), nil
}

func topFolder(importPath string) string {
	top, _, _ := strings.Cut(importPath, "/")
	return top
}

// moduleOf returns the name and version of the modules that may hold a package. The standard library is in none.
func moduleOf(importPath string) string {
	var found string
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			if strings.HasPrefix(importPath+"/", module.Path+"/") {
				found += module.Path + "@" + module.Version + " "
			}
		}
	}
	return found
}
