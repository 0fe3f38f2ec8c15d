// Package jsonfile reads and writes the JSON files in which imgbuild's programs keep their state.
package jsonfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"imgbuild/internal/sys/atomicfile"
)

// ErrDamaged is in the error for a file that does not hold the expected JSON.
var ErrDamaged = errors.New("damaged")

// Read decodes the file into value. Fields that the file lacks keep their content.
func Read[T any](path string, value *T) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, value); err != nil {
		return fmt.Errorf("%s is %w (%w)", path, ErrDamaged, err)
	}
	return nil
}

// Write replaces the file atomically.
func Write[T any](path string, value T, mode fs.FileMode) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(path, append(text, '\n'), mode)
}
