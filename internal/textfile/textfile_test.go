package textfile_test

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/fleetpack/fleetpack/internal/textfile"
)

func TestRead(t *testing.T) {
	const want = "a: é\nb: 🚀\n"
	forms := []string{want, "\uFEFFa: é\r\n\uFEFFb: 🚀\r\n", "a: é\rb: 🚀\r"}
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		for _, mark := range []unicode.BOMPolicy{unicode.UseBOM, unicode.IgnoreBOM} {
			encoded, err := unicode.UTF16(order, mark).NewEncoder().String("a: é\r\nb: 🚀\r\n")
			require.NoError(t, err)
			forms = append(forms, encoded)
		}
	}
	for _, form := range forms {
		got, err := textfile.Read(strings.NewReader(form), int64(len(form)))
		require.NoError(t, err)
		assert.Equal(t, want, string(got), "%q", form)
	}
}

func TestReadRefuses(t *testing.T) {
	for input, want := range map[string]string{
		"a\nb\xe9":                      "line 2 is not valid UTF-8",
		"\xff\xfea":                     "middle of a character",
		"\xff\xfe\n\x00\x00\xd8":        "line 2 is not valid UTF-16",
		"\xff\xfe\x00\x00a\x00\x00\x00": "NUL",
	} {
		_, err := textfile.Read(strings.NewReader(input), 10)
		require.ErrorContains(t, err, want)
	}
	_, err := textfile.Read(strings.NewReader("1234"), 3)
	require.ErrorIs(t, err, textfile.ErrTooLarge)
	_, err = textfile.Read(iotest.ErrReader(io.ErrClosedPipe), 3)
	require.ErrorIs(t, err, io.ErrClosedPipe)
}

func TestReadExport(t *testing.T) {
	for _, form := range []string{"1 \x80", "1 €"} {
		got, err := textfile.ReadExport(strings.NewReader(form), 10)
		require.NoError(t, err)
		assert.Equal(t, "1 €", string(got))
	}
}

func FuzzRead(f *testing.F) {
	for _, seed := range []string{"", "a\r\n", "\xff\xfea\x00", "\xfe\xff\xd8\x3d\xde\x80", "\x80"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		if text, err := textfile.ReadExport(bytes.NewReader(raw), 1<<10); err == nil {
			require.True(t, utf8.Valid(text))
			require.False(t, bytes.ContainsAny(text, "\r\x00"))
		}
	})
}
