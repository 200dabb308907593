package formula

import (
	"math/big"
	"strconv"
	"strings"

	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser/lexer"
)

// longLiterals finds the numbers in an expression that the parser would round, or refuse on a
// 32-bit board. It returns them by their place, and the expression with zeros in their stead.
func longLiterals(source string) (string, map[file.Location]any) {
	tokens, _ := lexer.Lex(file.NewSource(source)) // the parser reports any error
	runes, literals := []rune(source), map[file.Location]any{}
	for _, token := range tokens {
		if token.Kind != lexer.Number {
			continue
		}
		value, whole := longLiteral(strings.ReplaceAll(token.Value, "_", ""))
		if value == nil {
			continue
		}
		literals[token.Location] = value
		zeros := runes[token.From:token.To]
		for i := range zeros {
			zeros[i] = '0'
		}
		if !whole {
			zeros[1] = '.'
		}
	}
	if len(literals) > 0 {
		source = string(runes)
	}
	return source, literals
}

// longLiteral returns nil for a number that the parser reads rightly on every board.
func longLiteral(text string) (value any, whole bool) {
	base := 10
	if strings.ContainsAny(text, "xXoObB") {
		base = 0
	}
	if n, ok := new(big.Int).SetString(text, base); ok {
		switch {
		case n.BitLen() < 32:
			return nil, true
		case n.BitLen() < min(strconv.IntSize, 54):
			return int(n.Int64()), true
		}
		return result(n), true
	}
	parsed, _ := parseNumber(text) // the parser reports any error
	if n, ok := parsed.(numeral); ok {
		return n, false
	}
	return nil, false
}
