package luks

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"imgbuild/internal/testutil/testneed"
)

func TestAHeaderThatWouldMisuseTheKeyIsRefused(t *testing.T) {
	const cipher = aesXTS
	segment := fmt.Sprintf(`{"type":"crypt","offset":"%d","size":"dynamic","iv_tweak":"0","encryption":%q,"sector_size":%d}`, HeaderSize, cipher, sectorSize)
	slot := fmt.Sprintf(`{"type":"luks2","area":{"encryption":%q}}`, cipher)
	created := `{"keyslots":{"0":` + slot + `},"segments":{"0":` + segment + `},"digests":{"0":{}},"config":{}}`
	passes := func(old, next string) bool {
		var header metadata
		testneed.Must(t, json.Unmarshal([]byte(strings.Replace(created, old, next, 1)), &header))
		return header.isAsCreated()
	}
	if !passes(slot, slot+`,"1":`+slot) {
		t.Error("a further key slot is refused")
	}
	if !passes(segment, strings.Replace(segment, cipher, adiantum, 1)) {
		t.Error("Adiantum is refused")
	}
	for what, change := range map[string][2]string{
		"a null cipher for the data": {segment, strings.Replace(segment, cipher, "cipher_null-ecb", 1)},
		"a null cipher for a slot":   {slot, strings.Replace(slot, cipher, "cipher_null-ecb", 1)},
		"a plain segment":            {segment, segment + `,"1":{"type":"linear"}`},
		"a re-encryption":            {`"config":{}`, `"config":{"requirements":{"mandatory":["online-reencrypt-v2"]}}`},
		"a second key":               {`"digests":{`, `"digests":{"1":{},`},
		"moved data":                 {`"iv_tweak":"0"`, `"iv_tweak":"8"`},
	} {
		if passes(change[0], change[1]) {
			t.Errorf("%s passes", what)
		}
	}
}
