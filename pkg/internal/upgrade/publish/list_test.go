package publish

import (
	"math"
	"os"
	"path/filepath"
	"testing"
)

func TestListThatCannotBeEncodedLeavesTheOldOne(t *testing.T) {
	dir := t.TempDir()
	if err := writeList(dir, "list", []float64{1}); err != nil {
		t.Fatal(err)
	}
	if err := writeList(dir, "list", []float64{math.NaN()}); err == nil {
		t.Fatal("JSON has no NaN")
	}
	if text, err := os.ReadFile(filepath.Join(dir, "list")); len(text) == 0 {
		t.Errorf("the list is gone: %v", err)
	}
}
