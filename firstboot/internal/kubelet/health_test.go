package kubelet

import (
	"strings"
	"testing"
)

func TestLastErrorHoldsNoSecret(t *testing.T) {
	const log = `E0102 03:04:05.000000 7 run.go:72] "command failed" err="the token abcdef.0123456789abcdef is refused"` + "\n"
	if line := LastError(log); !strings.Contains(line, "is refused") || strings.Contains(line, "0123456789abcdef") {
		t.Error(line)
	}
}
