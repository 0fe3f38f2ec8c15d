package lab

import (
	"testing"

	"imgbuild/internal/testutil/released"
)

func TestReleasedStateOpensWhole(t *testing.T) {
	l := &Lab{dir: released.Copy(t, "lab")}
	l.owner.ID = "00000000"
	err := l.load()
	released.ExpectWhole(t, released.Read(t, "lab/"+stateFile), l.state, err)
}
