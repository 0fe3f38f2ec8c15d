package gather

import (
	"context"
	"errors"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestWhatAnswersIsKeptAndTheRestIsNamed(t *testing.T) {
	console := func(text string, err error) func(context.Context) ([]byte, error) {
		return func(context.Context) ([]byte, error) { return []byte(text), err }
	}
	result, err := Write(t.Context(), filepath.Join(t.TempDir(), "a.tar.gz"), Sources{Machines: []Machine{
		{Name: "up", Console: console("joined with abcdef.0123456789abcdef\n", nil)},
		{Name: "down", Console: console("", errors.New("it is off"))},
		{Name: "blind", Console: console("", errors.ErrUnsupported)},
	}})
	if err != nil || !slices.Equal(result.Missing, []string{"machines/down/console.log: it is off"}) {
		t.Fatalf("got %+v, %v", result, err)
	}
	content, err := exec.Command("tar", "-xzOf", result.Path).Output()
	if want := "joined with abcdef.[removed]\n" + strings.Join(result.Missing, "") + "\n"; err != nil || string(content) != want {
		t.Errorf("the archive holds %q, %v", content, err)
	}
}
