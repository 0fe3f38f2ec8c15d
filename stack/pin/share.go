package main

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"golang.org/x/mod/semver"
)

// client is the package that takes longest to compile, with all that it imports.
const client = "k8s.io/client-go/kubernetes"

// shareClient raises the modules in dirs to the same versions of all that client is made of, so that Go
// compiles it once.
func shareClient(dirs ...string) error {
	const rounds = 5 // One raise may force another.
	for range rounds {
		raises, err := neededRaises(dirs)
		if err != nil || len(raises) == 0 {
			return err
		}
		for dir, wanted := range raises {
			if _, err := runGo(dir, append([]string{"get"}, wanted...)...); err != nil {
				return err
			}
			if _, err := runGo(dir, "mod", "tidy"); err != nil {
				return err
			}
		}
	}
	return errors.New("the modules do not settle on the same versions")
}

// neededRaises returns, for each of dirs that is behind another, what it needs as MODULE@VERSION.
func neededRaises(dirs []string) (map[string][]string, error) {
	used, newest := map[string]map[string]string{}, map[string]string{}
	for _, dir := range dirs {
		list, err := runGo(dir, "list", "-deps", "-f={{with .Module}}{{.Path}} {{.Version}}{{end}}", client)
		if err != nil {
			return nil, err
		}
		used[dir] = map[string]string{}
		for line := range strings.Lines(list) {
			name, version, _ := strings.Cut(strings.TrimSpace(line), " ")
			used[dir][name] = version
			if semver.Compare(version, newest[name]) > 0 {
				newest[name] = version
			}
		}
	}
	raises := map[string][]string{}
	for dir, versions := range used {
		for _, name := range slices.Sorted(maps.Keys(versions)) {
			if versions[name] != newest[name] {
				raises[dir] = append(raises[dir], name+"@"+newest[name])
			}
		}
	}
	return raises, nil
}
