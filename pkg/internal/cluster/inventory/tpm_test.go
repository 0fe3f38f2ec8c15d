package inventory

import (
	"strings"
	"testing"
)

func TestATPMIsReadInAnySpelling(t *testing.T) {
	id := strings.Repeat("9a0f", 16)
	for text, want := range map[string]string{
		id: id, "SHA256:" + strings.ToUpper(id): id, strings.Repeat("9A:0F:", 15) + "9A:0F": id,
		// An asset list may have this column for another purpose.
		"2.0": "", "Infineon SLB9670": "",
	} {
		file, err := Parse("inventory.csv", []byte("name,TPM\na,"+text))
		if err != nil || file.Rows[0].TPM != want || (len(file.Notices) == 0) != (want != "") {
			t.Errorf("%q gives %+v, %v", text, file, err)
		}
	}
}
