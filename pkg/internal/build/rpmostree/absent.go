//go:build !containers_image_openpgp

package rpmostree

import (
	"errors"

	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/internal/build/lock"
)

// CheckBuiltIn says whether this program has osbuild's library.
func CheckBuiltIn() error {
	return errors.New("this imgbuild was compiled without the RPM bases: build it with 'make', or with -tags containers_image_openpgp")
}

func checkOsbuildVersion() error { return CheckBuiltIn() }

// Solve needs the library.
func Solve(*blueprint.Blueprint, string) (lock.RPM, error) { return lock.RPM{}, CheckBuiltIn() }

// Describe needs the library.
func Describe(Request) (Manifest, error) { return Manifest{}, CheckBuiltIn() }
